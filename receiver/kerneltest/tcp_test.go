//go:build linux && kernels

package kerneltest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/socket"
	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

func TestTCPTotals(t *testing.T) {
	guest := vmtest.Guest{
		Machines: []vmtest.Machine{vmtest.Linux510, vmtest.Linux73, vmtest.Linux61Hybrid, vmtest.Linux61V1},
		Modules:  diagModules,
		Programs: []vmtest.Program{hogProgram, talkProgram},
		Files:    []vmtest.File{vmtest.DebianPackages("nginx", "apache2-utils")},
	}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		t.Run("main_thread", func(t *testing.T) { testEndedMainThread(t, machine) })
		t.Run("hook", testTCPHookIsOptional)
		t.Run("bounds", testTCPBounds)
		t.Run("udp_bounds", testUDPBounds)
		t.Run("older_than_the_receiver", func(t *testing.T) { testOldConnections(t, machine) })
		w := startTCPWatcher(t, machine)
		t.Run("nginx", func(t *testing.T) { testNginx(t, w) })
		t.Run("endings", func(t *testing.T) { testEndings(t, w) })
		t.Run("jobs", func(t *testing.T) { testJobs(t, w) })
		t.Run("udp", func(t *testing.T) { testUDPDrops(t, w) })
		t.Run("activation", func(t *testing.T) { testActivation(t, w) })
		if machine != vmtest.Linux510 { // Debian builds it without MPTCP
			t.Run("mptcp", func(t *testing.T) { testMPTCP(t, w) })
		}
		if w.Dropped("hook_calls") == 0 {
			assert.Equal(t, []string{"Source sockets is ok (sock_diag)"}, w.Log("Source sockets"))
		}
		w.Stop(t)
		assertConsistentSeries(t, w.Receiver)
	})
}

// tcpTotals are those of the host or of a cgroup.
type tcpTotals struct {
	sent, received, inbound, outbound float64
}

func (a tcpTotals) plus(b tcpTotals) tcpTotals {
	return tcpTotals{a.sent + b.sent, a.received + b.received, a.inbound + b.inbound, a.outbound + b.outbound}
}

// mirrored is what the other ends have done.
func (a tcpTotals) mirrored() tcpTotals {
	return tcpTotals{a.received, a.sent, a.outbound, a.inbound}
}

// tcpTotalsOf takes "" for the host, and gives -1 for what is absent.
func tcpTotalsOf(scrape harness.Points, path string) tcpTotals {
	subject := "cgroup"
	if path == "" {
		subject = "system"
	}
	of := func(name, key, value string) float64 {
		return valueOf(scrape, subject+".network.tcp."+name, "cgroup.path", path, key, value)
	}
	const opener = "network.connection.direction"
	return tcpTotals{of("io", direction, "transmit"), of("io", direction, "receive"), of("connection.opened", opener, "inbound"), of("connection.opened", opener, "outbound")}
}

type tcpWatcher struct {
	*harness.Receiver
	machine vmtest.Machine
}

// startTCPWatcher reads so often that many connections close within a dump, or just after one.
func startTCPWatcher(t *testing.T, machine vmtest.Machine) tcpWatcher {
	w := tcpWatcher{harness.StartReceiver(t, noOtherSources+"sockets: {"+everyScrape+"}"), machine}
	w.FirstScrape(t)
	return w
}

// settled returns a scrape that has all that has happened. A new connection can wait one reading for its owner.
func (w tcpWatcher) settled(t *testing.T) harness.Points {
	w.NextScrape(t)
	return w.NextScrape(t)
}

const nginxConfig = `daemon off; user root root; worker_processes 2; pid /tmp/nginx.pid; error_log stderr;
events {}
http {
	client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
	log_format sizes '$bytes_sent $request_length';
	access_log /tmp/access.log sizes;
	sendfile on; keepalive_requests 100000;
	server { listen 127.0.0.1:80; listen [::1]:80; root /tmp; }
}`

// testNginx takes the bytes from nginx's own log, and the connections from the kernel's counter.
func testNginx(t *testing.T, w tcpWatcher) {
	shell(t, "echo root:x:0:0::/:/bin/sh >> /etc/passwd; echo root:x:0: >> /etc/group; truncate -s 20000 /tmp/page; truncate -s 100000 /tmp/large")
	require.NoError(t, os.WriteFile("/tmp/nginx.conf", []byte(nginxConfig), 0o600))
	server, client := newCgroup(t, w.machine, "/web.slice/nginx.service"), newCgroup(t, w.machine, "/load.slice/ab.service")
	nginx := server.start(t, "exec", "/usr/sbin/nginx", "-e", "stderr", "-c", "/tmp/nginx.conf")
	defer func() { _ = nginx.Process.Signal(syscall.SIGTERM); _ = nginx.Wait() }() // so that it ends its workers
	keeper := client.talk(t, "keeper")
	accepted := func() float64 { return keeper.sum(t, "cat /proc/net/snmp", `Tcp:(?: -?\d+){5} (\d+)`) }
	awaitValue(t, &w.Sink, 2, connections, "cgroup.path", server.path, "network.connection.state", "listen")
	hostBefore, want := tcpTotalsOf(w.settled(t), ""), tcpTotals{inbound: -accepted()}

	short, requests := sized(1000, 3000), sized(200, 1000)
	var loads []*exec.Cmd
	for _, arguments := range []string{
		fmt.Sprintf("-c 8 -n %d http://127.0.0.1/page", short),
		fmt.Sprintf("-c 8 -n %d http://[::1]/page", short),
		fmt.Sprintf("-c 4 -n %d -k http://127.0.0.1/large", requests),
	} {
		load := client.command(t, append([]string{"exec", "/usr/bin/ab", "-q"}, strings.Fields(arguments)...)...)
		load.Stderr = os.Stderr
		require.NoError(t, load.Start())
		loads = append(loads, load)
	}
	for _, load := range loads {
		require.NoError(t, load.Wait())
	}
	scrape := w.settled(t)
	want.inbound += accepted()
	want.sent, want.received = keeper.sum(t, "cat /tmp/access.log", `(\d+) `), keeper.sum(t, "cat /tmp/access.log", ` (\d+)`)
	require.GreaterOrEqual(t, want.inbound, float64(2*short+4))
	require.Greater(t, want.sent, float64(2*short*20000+requests*100000))
	t.Logf("nginx did %+v, and has %+v", want, tcpTotalsOf(scrape, server.path))

	// Where the kernel says that it has skipped the hook, the totals need only be close.
	skipped := skippedCalls(t)
	t.Logf("skipped calls: %v", skipped)
	for path, want := range map[string]tcpTotals{server.path: want, "/web.slice": want, client.path: want.mirrored(), "": hostBefore.plus(want).plus(want.mirrored())} {
		got := tcpTotalsOf(scrape, path)
		if skipped > 0 {
			assert.InEpsilon(t, want.sent+want.received, got.sent+got.received, 0.01, path)
			assert.InDelta(t, want.inbound+want.outbound, got.inbound+got.outbound, skipped, path)
			continue
		}
		// A FIN that arrives while its socket is being dumped counts as a byte.
		assert.InDelta(t, want.received, got.received, want.inbound+want.outbound, path)
		got.received = want.received
		assert.Equal(t, want, got, path)
	}
}

// testEndings ends a connection in each way, once after a reading has seen it and once most likely before.
func testEndings(t *testing.T, w tcpWatcher) {
	clients, servers := newCgroup(t, w.machine, "/system.slice/client.service"), newCgroup(t, w.machine, "/system.slice/server.service")
	client, server := clients.talk(t, "client"), servers.talk(t, "server")
	listener := server.do(t, "listen", "::1", 7000, 5)
	var want tcpTotals
	send := func(c call, bytes int) {
		c.send(t, bytes)
		want.sent += float64(bytes)
	}
	for _, isSeen := range []bool{true, false} {
		for _, end := range []func(call){
			func(c call) { client.do(t, "close", c.clientFD); server.do(t, "close", c.serverFD) },
			func(c call) { server.do(t, "close", c.serverFD); client.do(t, "close", c.clientFD) },
			func(c call) { client.do(t, "abort", c.clientFD) },
			func(c call) { server.do(t, "abort", c.serverFD) },
			func(c call) { // the server never reads it, and so resets
				client.do(t, "write", c.clientFD, 10)
				want.sent += 10
				server.do(t, "close", c.serverFD)
			},
			func(c call) { // the same socket sends more than it did in its first connection
				client.do(t, "again", c.clientFD)
				want.outbound++
				send(call{client, server, c.clientFD, server.do(t, "accept", listener)}, 9000)
			},
		} {
			c := call{client, server, client.do(t, "connect", "::1", 7000), server.do(t, "accept", listener)}
			want.outbound++
			if send(c, 1000); isSeen {
				w.NextScrape(t)
			}
			send(c, 200)
			end(c)
		}
	}
	client.do(t, "close", client.do(t, "dial", "::1", 7001)) // refused, and so never opened

	// An orphan goes on sending after its process has closed it.
	const queued = 1 << 18
	orphan := call{client, server, client.do(t, "connect", "::1", 7000), server.do(t, "accept", listener)}
	client.do(t, "write", orphan.clientFD, queued)
	client.do(t, "close", orphan.clientFD)
	awaitValue(t, &w.Sink, 1, "system.network.connection.count", "network.connection.state", "fin_wait_1")
	server.do(t, "read", orphan.serverFD, queued)
	want = want.plus(tcpTotals{sent: queued, outbound: 1})

	scrape := w.settled(t)
	assert.Equal(t, want, tcpTotalsOf(scrape, clients.path))
	assert.Equal(t, want.mirrored(), tcpTotalsOf(scrape, servers.path))
}

// testJobs has cgroups and network namespaces that are removed, most of them before a reading has seen them.
func testJobs(t *testing.T, w tcpWatcher) {
	slice := newCgroup(t, w.machine, "/jobs.slice")
	newCgroup(t, w.machine, slice.path+"/keeper.service").start(t, "ready", "pause").ready(t)
	host := tcpTotalsOf(w.NextScrape(t), "")
	var want tcpTotals
	for i := range 4 {
		group := newCgroup(t, w.machine, fmt.Sprintf("%s/job-%d.scope", slice.path, i))
		job := group.talk(t, "job")
		if i%2 == 1 {
			job.do(t, "unshare")
			job.run(t, "ip link set lo up")
		}
		c := connect(t, job, job, "127.0.0.1", 7100+i)
		job.do(t, "write", c.clientFD, 5000)
		if i >= 2 {
			w.NextScrape(t)
		}
		job.do(t, "write", c.clientFD, 300)
		job.do(t, "read", c.serverFD, 5300)
		job.stop()
		group.remove(t)
		want = want.plus(tcpTotals{5300, 5300, 1, 1})
	}
	scrape := w.settled(t)
	assert.Equal(t, want, tcpTotalsOf(scrape, slice.path))
	assert.Equal(t, host.plus(want), tcpTotalsOf(scrape, ""))
}

// testActivation does as systemd: it listens in init.scope, and hands the socket to a child in the service's cgroup.
func testActivation(t *testing.T, w tcpWatcher) {
	manager, unit := newCgroup(t, w.machine, "/init.scope"), newCgroup(t, w.machine, "/system.slice/activated.service")
	server, client := manager.talk(t, "systemd"), newCgroup(t, w.machine, "/system.slice/caller.service").talk(t, "caller")
	listener := server.do(t, "listen", "127.0.0.1", 7200, 5)
	awaitValue(t, &w.Sink, 1, connections, "cgroup.path", manager.path, "network.connection.state", "listen")
	pid := server.do(t, "become", "activated")
	for _, dir := range unit.dirs() {
		write(t, dir+"/cgroup.procs", pid)
	}
	for i := range 10 {
		c := call{client, server, client.do(t, "connect", "127.0.0.1", 7200), server.do(t, "accept", listener)}
		if c.send(t, 700); i > 0 {
			server.do(t, "close", c.serverFD)
			client.do(t, "close", c.clientFD)
		}
	}
	scrape := w.settled(t)
	assert.Equal(t, tcpTotals{received: 7000, inbound: 10}, tcpTotalsOf(scrape, unit.path))
	assert.Equal(t, 1.0, valueOf(scrape, connections, "cgroup.path", unit.path, "network.connection.state", "established"))
	assert.Equal(t, tcpTotals{}, tcpTotalsOf(scrape, manager.path))
}

func testMPTCP(t *testing.T, w tcpWatcher) {
	clients, servers := newCgroup(t, w.machine, "/system.slice/phone.service"), newCgroup(t, w.machine, "/system.slice/tower.service")
	client, server := clients.talk(t, "phone"), servers.talk(t, "tower")
	client.do(t, "mptcp")
	server.do(t, "mptcp")
	c := connect(t, client, server, "127.0.0.1", 7300)
	c.send(t, 4000)
	w.NextScrape(t)
	c.send(t, 500)
	client.do(t, "close", c.clientFD)
	server.do(t, "close", c.serverFD)
	scrape, want := w.settled(t), tcpTotals{sent: 4500, outbound: 1}
	assert.Equal(t, want, tcpTotalsOf(scrape, clients.path), "the subflow counts, and the socket above it does not")
	assert.Equal(t, want.mirrored(), tcpTotalsOf(scrape, servers.path))
}

func testOldConnections(t *testing.T, machine vmtest.Machine) {
	unit := newCgroup(t, machine, "/system.slice/old.service")
	c := connect(t, unit.talk(t, "client"), unit.talk(t, "server"), "127.0.0.1", 7400)
	c.send(t, mib)
	w := startTCPWatcher(t, machine)
	c.send(t, 600)
	c.client.do(t, "abort", c.clientFD)
	scrape := w.settled(t)
	for _, path := range []string{unit.path, ""} {
		assert.Equal(t, tcpTotals{sent: 600, received: 600}, tcpTotalsOf(scrape, path), path)
	}
}

func testEndedMainThread(t *testing.T, machine vmtest.Machine) {
	unit := newCgroup(t, machine, "/system.slice/threads.service")
	service := unit.talk(t, "threads")
	service.do(t, "unshare")
	service.run(t, "ip link set lo up")
	service.do(t, "serve", 7500)
	service.do(t, "leave")
	harness.Await(t, "the end of the main thread", func() bool { return !fileExists("/proc/" + service.pid() + "/net/dev") })

	scrape := harness.StartReceiver(t, socketsAlone+"cgroups: {enabled: false}\nsockets: {"+everyScrape+"}\nmetrics: {process_set.network.connection.count: {enabled: true}}").FirstScrape(t)
	assert.Equal(t, map[string]float64{"listen": 1, "established": 2, "close_wait": 1, "fin_wait_2": 1, "udp": 1, "unix": 2}, socketCounts(pick(scrape, connections, "cgroup.path", unit.path)))
	assert.Equal(t, 4.0, valueOf(scrape, "process_set.network.connection.count", "process_set.name", "threads", "network.peer.locality", "local"), "its descriptors are read too")
	assert.Equal(t, "ok sock_diag none", scrape.Health("sockets"))
}

func testTCPHookIsOptional(t *testing.T) {
	yaml := noOtherSources + "metrics:\n"
	for _, name := range []string{"tcp.io", "tcp.retransmits", "tcp.connection.opened", "udp.dropped"} {
		yaml += fmt.Sprintf("  system.network.%s: {enabled: false}\n  cgroup.network.%[1]s: {enabled: false}\n", name)
	}
	r := harness.StartReceiver(t, yaml)
	assert.Equal(t, "ok sock_diag none", r.FirstScrape(t).Health("sockets"))
	assert.Empty(t, descriptorInfo("prog_type"))

	r = harness.StartReceiver(t, noOtherSources)
	assert.ElementsMatch(t, []string{"inet_sock_set_state", "udp_fail_queue_rcv_skb"}, descriptorInfo("tp_name"))
	r.Stop(t)
	assert.Empty(t, descriptorInfo("map_type"))
}

// dropCounter takes a hook's drops, which are all that it reports.
type dropCounter struct {
	health.Reporter
	mu     sync.Mutex
	byItem map[string]int
}

func (d *dropCounter) Dropped(item string, count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byItem[item] += count
}

func (d *dropCounter) of(item string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byItem[item]
}

// testTCPBounds has more listeners than the hook has slots, and more closes than it may keep, within one dump.
func testTCPBounds(t *testing.T) {
	const listeners, kept = 4200, 100
	drops := &dropCounter{byItem: make(map[string]int)}
	hook, err := socket.AttachTCPHook(false, kept, drops)
	require.NoError(t, err)
	defer hook.Close()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	running.Go(func() { hook.Run(ctx) })

	hook.BeginDump()
	for i := range listeners {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10000 + i})
		require.NoError(t, err)
		client, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		require.NoError(t, listener.Close()) // this resets the connection, which leaves nothing in TIME_WAIT
		require.NoError(t, client.Close())
	}
	harness.Await(t, "Run to read the ring buffer", func() bool { return drops.of("tcp_closes") > 0 })
	events, err := hook.Take()
	require.NoError(t, err)
	var all socket.Activity
	for _, sum := range events.Sums {
		all.Add(sum)
	}
	skipped := skippedCalls(t)
	assert.Positive(t, drops.of("tcp_owners"))
	assert.InDelta(t, 2*listeners, all.Opened[socket.Inbound]+all.Opened[socket.Outbound], skipped, "the host's totals lose nothing")
	assert.Len(t, events.Closes, kept)
	assert.InDelta(t, 2*listeners-kept, drops.of("tcp_closes"), skipped)
}

// skippedCalls is how often the kernel says that it has skipped this process's BPF programs.
func skippedCalls(t *testing.T) (sum float64) {
	for _, text := range descriptorInfo("recursion_misses") {
		count, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		sum += count
	}
	return sum
}
