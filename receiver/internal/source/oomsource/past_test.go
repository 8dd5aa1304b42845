//go:build linux

package oomsource

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/host/hosttest"
	"github.com/kernelwatch/kernelwatch/internal/oom/forecast"
	"github.com/kernelwatch/kernelwatch/receiver/internal/config"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source/sourcetest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/state"
)

// pastVersion1 has every field, so that renaming one in the model cannot change the format unnoticed.
var pastVersion1 = `{"Version": 1, "BootID": "boot", "At": 90000000000,
	"Forecasts": [{
		"Path": "L2E=", "ID": 7, "Buckets": "` + base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{1, 2, 3, 4}, 361)) + `",
		"Closed": 40, "Origin": 9.5, "Now": 90, "Demand": 80, "Capacity": 100, "Gaps": [{"From": 50, "To": 62}],
		"Climbs": [{"Tier": 1, "Began": 10, "Ended": 89, "Start": 2, "End": 79, "Rate": 1, "Reached": 80, "Lead": 3, "Floor": 30}],
		"Usual": {"At": 11, "Size": 4}, "Once": {"At": 12, "Size": 5}, "Top": {"At": 90, "Size": 80}, "Falling": true, "Climbed": true, "RanOut": true,
		"Told": {"ID": "w", "Repeats": 1, "IsLent": true, "Lender": "L2EvYg==", "Deadline": 110, "Rate": 1, "Capacity": 100, "Floor": 20, "Expires": 170, "Fill": 0.8}
	}],
	"Processes": {"7": [{
		"At": 80000000000, "Usage": 90, "Stalled": 5, "Unreclaimable": 70, "Swapped": 0, "Refaulted": null, "Floor": 1,
		"Kinds": {"Anon": 1, "File": 2, "Shmem": 3, "Kernel": 4, "SlabReclaimable": 5, "Socket": 6, "HugePages": 7, "Compressed": 8, "Swap": 9, "SwapCache": 10, "Evictable": 11},
		"Largest": [{"PID": 2, "ParentPID": 1, "Name": "hog", "Cgroup": "/a", "Started": 3, "Forked": true,
			"Resident": 4, "Anon": 5, "Shmem": 6, "Swap": 7, "HugePages": 8, "Faults": 9, "Written": 10}]
	}]}}`

func gzipped(t testing.TB, text string) []byte {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	_, err := io.WriteString(zipped, text)
	require.NoError(t, err)
	require.NoError(t, zipped.Close())
	return data.Bytes()
}

// sourceAfter returns a source that has started with data in its state directory.
func sourceAfter(t *testing.T, data []byte) (_ *oomSource, damage []error) {
	tree := hosttest.New(t)
	tree.Write(t, "proc/sys/kernel/random/boot_id", "boot\n")
	h := tree.Open(t)
	h.Live = true
	env, _ := sourcetest.NewEnv(t, h, config.Default(), metadata.AttributeSourceOom)
	env.History, env.State = history.New(env.Index), state.New(t.TempDir(), env.ID, func(err error) { damage = append(damage, err) })
	require.NoError(t, env.State.Replace(pastKey, data))
	s := &oomSource{env: env, warnings: newWarnings(env, &growth{})}
	s.restorePast()
	return s, damage
}

// recentPast returns pastVersion1 as if it had just been saved, with a change.
func recentPast(t *testing.T, change func(*past)) []byte {
	p, err := parsePast(gzipped(t, pastVersion1))
	require.NoError(t, err)
	p.At = host.BootClock.Now()
	change(&p)
	data, err := p.encode()
	require.NoError(t, err)
	return data
}

func TestPastOfVersion1ComesBackWhole(t *testing.T) {
	s, damage := sourceAfter(t, recentPast(t, func(*past) {}))
	require.Empty(t, damage)
	require.NoError(t, s.env.State.Delete(pastKey))
	sampled := make(chan struct{})
	close(sampled)
	s.keepPast(sampled)

	data, err := s.env.State.Load(pastKey)
	require.NoError(t, err)
	saved, err := parsePast(data)
	require.NoError(t, err)
	saved.At = 90 * time.Second
	data, err = saved.encode()
	require.NoError(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	require.NoError(t, err)
	text, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	assert.JSONEq(t, pastVersion1, string(text))
}

func TestPastIsSavedForACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := sourceAfter(t, nil)
		sampled := make(chan struct{})
		defer close(sampled)
		go s.keepPast(sampled)
		isSavedAfter := func(wait time.Duration) bool {
			time.Sleep(wait)
			synctest.Wait()
			data, err := s.env.State.Load(pastKey)
			require.NoError(t, err)
			require.NoError(t, s.env.State.Delete(pastKey))
			return data != nil
		}
		assert.False(t, isSavedAfter(time.Minute))
		require.NoError(t, s.warnings.noteGiven(t.Context()))
		assert.True(t, isSavedAfter(0))
		require.NoError(t, s.warnings.noteGiven(t.Context()))
		assert.False(t, isSavedAfter(pastPause/2))
		assert.True(t, isSavedAfter(pastPause))
		assert.True(t, isSavedAfter(pastInterval))
	})
}

func TestPastThatIsNotRestored(t *testing.T) {
	whole := recentPast(t, func(*past) {})
	for name, c := range map[string]struct {
		data   []byte
		damage string
	}{
		"of another boot": {data: recentPast(t, func(p *past) { p.BootID = "other" })},
		"too old":         {data: recentPast(t, func(p *past) { p.At -= forecast.MaxGap + time.Second })},
		"a later version": {recentPast(t, func(p *past) { p.Version++ }), "it has version 2"},
		"unsound":         {recentPast(t, func(p *past) { p.Forecasts[0].Origin = -1e18 }), `the forecast of "/a"`},
		"cut short":       {whole[:len(whole)-2], "unexpected EOF"},
		"zeroed":          {make([]byte, len(whole)), "invalid header"},
	} {
		t.Run(name, func(t *testing.T) {
			s, damage := sourceAfter(t, c.data)
			assert.Empty(t, s.warnings.warner.Save())
			assert.Empty(t, s.env.History.SaveLists())
			if c.damage == "" {
				assert.Empty(t, damage)
			} else if assert.Len(t, damage, 1) {
				assert.ErrorContains(t, damage[0], c.damage)
			}
		})
	}
}

func FuzzPast(f *testing.F) {
	f.Add(pastVersion1)
	f.Add(strings.ReplaceAll(pastVersion1, "true", "null"))
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parsePast(gzipped(t, text))
		if err != nil {
			return
		}
		data, err := p.encode()
		require.NoError(t, err)
		again, err := parsePast(data)
		require.NoError(t, err)
		require.Equal(t, p, again)
	})
}
