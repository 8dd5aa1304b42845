//go:build linux

package oomsource

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/oom/forecast"
)

const (
	// pastKey is part of the stored format.
	pastKey     = "memory_history"
	pastVersion = 1
	// pastInterval leaves a collector that crashed half of forecast.MaxGap to come back.
	pastInterval = forecast.MaxGap / 2
	// pastPause keeps a storm of warnings from writing the file for each.
	pastPause = 30 * time.Second
)

// past is what lets a slow leak be foretold and explained across a restart. It is stored as gzipped JSON.
type past struct {
	Version int
	BootID  string
	// At is the time since boot.
	At        time.Duration
	Forecasts []forecast.Saved
	Processes history.Lists
}

func (p *past) encode() ([]byte, error) {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	err := errors.Join(json.NewEncoder(zipped).Encode(p), zipped.Close())
	return data.Bytes(), err
}

func parsePast(data []byte) (p past, _ error) {
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return p, err
	}
	// The checksum is tested only at the end, which a decoder does not read.
	if data, err = io.ReadAll(zipped); err != nil {
		return p, err
	}
	if err = json.Unmarshal(data, &p); err == nil && p.Version != pastVersion {
		err = fmt.Errorf("it has version %d, and this release reads %d", p.Version, pastVersion)
	}
	return p, err
}

func (s *oomSource) keepsPast() bool {
	return s.env.State != nil && s.env.Host.Live && s.env.Host.BootID != ""
}

func (s *oomSource) restorePast() {
	if !s.keepsPast() {
		return
	}
	data, _ := s.env.State.Load(pastKey) // the queue of records tells of a failing directory
	if data == nil {
		return
	}
	p, err := parsePast(data)
	if err == nil && (p.BootID != s.env.Host.BootID || host.BootClock.Now()-p.At > forecast.MaxGap) {
		return
	}
	if err == nil && s.warnings != nil {
		err = s.warnings.warner.Restore(p.Forecasts)
	}
	if err != nil {
		s.env.State.SetAside(pastKey, err)
		return
	}
	s.env.History.RestoreLists(p.Processes)
}

// keepPast saves the past now and then, and after the last sample. It also does so after a
// warning, which a collector that crashed would otherwise give again under a new id.
func (s *oomSource) keepPast(sampled <-chan struct{}) {
	if !s.keepsPast() {
		return
	}
	defer s.savePast()
	var given <-chan struct{}
	if s.warnings != nil {
		given = s.warnings.given
	}
	for {
		select {
		case <-time.After(pastInterval - pastPause):
		case <-given:
		case <-sampled:
			return
		}
		s.savePast()
		select {
		case <-time.After(pastPause):
		case <-sampled:
			return
		}
	}
}

func (s *oomSource) savePast() {
	p := past{Version: pastVersion, BootID: s.env.Host.BootID, At: host.BootClock.Now(), Processes: s.env.History.SaveLists()}
	if s.warnings != nil {
		p.Forecasts = s.warnings.warner.Save()
	}
	if data, err := p.encode(); err == nil {
		_ = s.env.State.Replace(pastKey, data)
	}
}
