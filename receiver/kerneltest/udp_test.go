//go:build linux && kernels

package kerneltest

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/socket"
	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// testUDPDrops takes the truth from the namespace's counters, which outlast its sockets.
func testUDPDrops(t *testing.T, w tcpWatcher) {
	const ofHost, ofCgroup = "system.network.udp.dropped", "cgroup.network.udp.dropped"
	group := newCgroup(t, w.machine, "/udp.slice/dns.service")
	server, client := group.talk(t, "server"), newCgroup(t, w.machine, "/udp.slice/client.service").talk(t, "client")
	dropped := func() float64 {
		return client.sum(t, "cat /proc/net/snmp /proc/net/snmp6", `(?:Udp: \d+ \d+|Udp6InErrors)\s+(\d+)`)
	}
	before := dropped()

	lasting := server.do(t, "udp", "127.0.0.1", 53)
	client.do(t, "flood", "127.0.0.1", 53, 20)
	w.AwaitScrape(t, "the drops", func(scrape harness.Points) bool { return valueOf(scrape, ofCgroup, "cgroup.path", group.path) > 0 })
	client.do(t, "flood", "127.0.0.1", 53, 20)
	server.do(t, "close", lasting)
	assert.Equal(t, dropped()-before, valueOf(w.settled(t), ofCgroup, "cgroup.path", group.path), "after its last reading")

	addresses := []string{"127.0.0.1"}
	if w.machine == vmtest.Linux612 || w.machine == vmtest.Linux73 {
		addresses = append(addresses, "::1")
	}
	for range sized(15, 200) {
		for _, address := range addresses {
			brief := server.do(t, "udp", address, 53)
			client.do(t, "flood", address, 53, 5)
			server.do(t, "close", brief)
		}
	}
	scrape, want := w.settled(t), dropped()-before
	assert.Greater(t, want, 80.0)
	assert.Equal(t, want, valueOf(scrape, ofHost))
	if w.machine == vmtest.Linux61V1 || w.machine == vmtest.Linux61Hybrid {
		return
	}
	assert.Equal(t, want, valueOf(scrape, ofCgroup, "cgroup.path", group.path))

	// A job's cgroup can come and go between two readings.
	job := newCgroup(t, w.machine, "/udp.slice/job.service")
	worker := job.talk(t, "worker")
	worker.do(t, "udp", "127.0.0.1", 54)
	client.do(t, "flood", "127.0.0.1", 54, 20)
	require.NoError(t, worker.Process.Kill())
	_ = worker.Wait() // it was killed
	require.NoError(t, os.Remove(job.file("")))
	assert.Equal(t, dropped()-before, valueOf(w.settled(t), ofCgroup, "cgroup.path", "/udp.slice"))
}

// testUDPBounds uses the hook alone, so that no reading makes room in it.
func testUDPBounds(t *testing.T) {
	// A busy kernel can deliver a datagram after its socket has closed, so there are many more sockets than fit.
	const room, extra = 1024, 500
	lost := &dropCounter{byItem: make(map[string]int)}
	hook, err := socket.AttachUDPHook(lost)
	require.NoError(t, err)
	defer hook.Close()
	for range room + extra {
		conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		require.NoError(t, conn.SetReadBuffer(1))
		for range 3 {
			_, err = conn.WriteTo(make([]byte, 2*syscall.Getpagesize()), conn.LocalAddr())
			require.NoError(t, err)
		}
		require.NoError(t, conn.Close())
	}
	for _, want := range []int{room, room, 0} {
		overflows, err := hook.Take()
		require.NoError(t, err)
		assert.Len(t, overflows, want)
	}
	assert.Positive(t, lost.of("udp_drops"))
}
