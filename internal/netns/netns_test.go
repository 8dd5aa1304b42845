//go:build linux

package netns

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host"
)

func windowOn(t *testing.T, files map[string]string) Window {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "net"), 0o755))
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "net", name), []byte(content), 0o600))
	}
	fs, err := procfs.NewFS(dir)
	require.NoError(t, err)
	return Window{Files: fs}
}

func TestOccupancy(t *testing.T) {
	const idle, idle6 = "sockets: used 0\nTCP: inuse 0 orphan 3 tw 0 alloc 9 mem 1\nUDP: inuse 0 mem 4\n", "TCP6: inuse 0\nUDP6: inuse 0\n"
	for want, files := range map[Occupancy]map[string]string{
		{}:                       {"sockstat": idle, "sockstat6": idle6},
		{TCP6: true, UDP6: true}: {"sockstat": idle, "sockstat6": "TCP6: inuse 1\nUDP6: inuse 1\n"},
		{TCP4: true, TCP6: true}: {"sockstat": "sockets: used 0\nTCP: inuse 0 tw 1\n", "sockstat6": idle6},
		{UDP4: true, Unix: true}: {"sockstat": "sockets: used 1\nUDP: inuse 1\n"},
	} {
		got, err := windowOn(t, files).Occupancy()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err := windowOn(t, map[string]string{"sockstat": "TCP: inuse many\n"}).Occupancy()
	assert.Equal(t, health.Malformed, health.ReasonOf(err))
}

func TestInterfacesAreThoseInUse(t *testing.T) {
	interfaces, err := windowOn(t, map[string]string{"dev": "heading\nheading\n" +
		"   lo: 9 9 0 0 0 0 0 0 9 9 0 0 0 0 0 0\ntunl0: 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n e\xff: 1 2 3 4 0 0 0 0 5 6 7 8 0 0 0 0\n"}).Interfaces()
	require.NoError(t, err)
	assert.Equal(t, []Interface{{"e\ufffdff", Flow{1, 2, 3, 4}, Flow{5, 6, 7, 8}}}, interfaces)
}

func TestVisitTrustsOnlyAProcessThatIsStillInside(t *testing.T) {
	h, err := host.Open("/")
	require.NoError(t, err)
	const noSuchPID = 1 << 30
	found, _ := Of(h, []int{os.Getpid(), noSuchPID}, func(int) uint32 { return 0 })
	require.Len(t, found, 1)
	own, visits := found[0], 0
	assert.True(t, own.IsOwn)

	own.PIDs = []int{noSuchPID, os.Getpid(), os.Getpid()}
	require.NoError(t, own.Visit(h, func(Window) { visits++ }))
	assert.Equal(t, 1, visits)
	own.ID++
	assert.True(t, health.IsGone(own.Visit(h, func(Window) {})))
}

func TestGroupIsTrustedOnceTwoMembersAgree(t *testing.T) {
	h, err := host.Open("/")
	require.NoError(t, err)
	const noSuchPID = 1 << 30
	found, _ := Of(h, []int{os.Getpid(), noSuchPID, os.Getpid(), noSuchPID + 1}, func(int) uint32 { return 7 })
	require.Len(t, found, 1)
	assert.Equal(t, []int{os.Getpid(), os.Getpid(), noSuchPID + 1}, found[0].PIDs)
}
