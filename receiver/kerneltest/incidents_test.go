//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// TestIncidents has Debian's programs run into their services' limits, each for a cause that is known by construction.
func TestIncidents(t *testing.T) {
	vmtest.Run(t, incidentGuest(sized(2048, 4096), 0), func(t *testing.T, _ vmtest.Machine) {
		s := startSite(t)
		// These become another cgroup's page cache. A process that can evict its own code may crawl for minutes before its kill.
		shell(t, "cd /disk; cat ."+postgresBin+"postgres usr/bin/python3.11 lib/*/libc.so.6 lib/*/libm.so.6 lib/*/ld-linux* > /dev/null")
		s.run(t,
			story{"python_leak", pythonLeak},
			story{"node_heap", nodeHeap},
			story{"postgres_sort", postgresSort},
			story{"postgres_idle", postgresIdle},
			story{"redis_bgsave", redisBgsave},
			story{"php_workers", phpWorkers},
			story{"make_jobs", makeJobs},
			story{"tmpfs_log", tmpfsLog},
			story{"unread_sockets", unreadSockets},
			story{"thrashing", thrashingIndex},
			story{"oomd", oomdWithoutSwap},
			story{"healthy_page_cache", healthyPageCache},
			story{"healthy_node", healthyNode},
			story{"healthy_redis", healthyRedis},
		)
	})
}

const swapDevice = "/dev/vdb"

// TestHostIncidents has those that need swap, or all of the host's memory.
func TestHostIncidents(t *testing.T) {
	vmtest.Run(t, incidentGuest(768, 512), func(t *testing.T, _ vmtest.Machine) {
		s := startSite(t)
		s.run(t, story{"oomd_swap", oomdWithSwap})
		shell(t, "busybox swapoff "+swapDevice)
		s.run(t, story{"earlyoom", earlyoomLeak})
		s.run(t, story{"host_leak", hostLeak})
	})
}

// leakTime is how long the slowest leak takes, and how long the healthy services run.
func leakTime() time.Duration {
	return sized(90*time.Second, 272*time.Second)
}

// warmTime is how long a database is at rest before its incident. With -short, its warm-up is still in the record's window.
func warmTime() time.Duration {
	return sized(12*time.Second, 70*time.Second)
}

// rate is the KiB a second that make a size in a time.
func rate(sizeMiB int, span time.Duration) string {
	return strconv.Itoa(sizeMiB << 10 / int(span.Seconds()))
}

func pythonLeak(t *testing.T, i *incident) {
	limit := scaled(64)
	shell(t, fmt.Sprintf("truncate -s %dM /disk/catalog", limit))
	i.begin()
	s := i.start(t, memoryMax(limit), "/usr/bin/python3", "/srv/leak.py", rate(limit-4, leakTime()), "/catalog")
	awaitFile(t, "/tmp/leak."+s.pid)
	began := time.Now()
	want := truth{cause: "steady_growth", culprit: s.pid, limitMiB: limit}
	kill := i.assertKilled(t, s, want)
	assertGrewSince(t, kill, began)
	assertAttributes(t, kill, "process.entry_point", "leak.py")
	assert.Contains(t, kill.Body().Str(), `"leak.py"`)

	warning := i.Records().Where(i.concerns).Where(func(r harness.Record) bool { return r.EventName() == "oom.warning" }).One(t)
	warned, killed := warning.Timestamp().AsTime(), kill.Timestamp().AsTime()
	t.Logf("%s before: %s", killed.Sub(warned).Round(time.Second), warning.Body().Str())
	i.assertExplained(t, warning, want)
	assert.NotEmpty(t, warning.Get("oom.warning.id"))
	assertAttributes(t, kill, "oom.warning.id", warning.Get("oom.warning.id"))
	assert.GreaterOrEqual(t, killed.Sub(warned), killed.Sub(began)/3)
	assert.InEpsilon(t, killed.Sub(warned).Seconds(), warning.Double(t, "oom.warning.time_left"), 1.0/3)
}

// startNode runs sessions.js, which opens no session until the incidents begin.
func (i *incident) startNode(t *testing.T, limitMiB int, args ...string) service {
	s := i.start(t, memoryMax(limitMiB), append([]string{"/usr/bin/node"}, args...)...)
	awaitFile(t, "/tmp/sessions."+s.pid)
	i.begin()
	systemctl(t, "kill", "--signal=USR2", s.unit)
	return s
}

// nodeHeap lets the heap grow to more than the service may have, so Node sees no reason to stop.
func nodeHeap(t *testing.T, i *incident) {
	limit := scaled(96)
	s := i.startNode(t, limit, "--max-old-space-size=1024", "/srv/sessions.js", rate(limit, 45*time.Second), "512")
	began := time.Now()
	kill := i.assertKilled(t, s, truth{cause: "steady_growth", culprit: s.pid, limitMiB: limit})
	assertGrewSince(t, kill, began)
	assertAttributes(t, kill, "process.entry_point", "sessions.js")
}

// psql is a connection to PostgreSQL.
type psql struct {
	*hog
	backend string
}

func (p psql) send(t *testing.T, query string) {
	_, err := io.WriteString(p.input, query+";\n")
	require.NoError(t, err)
}

// startWarmPostgres returns once a table has filled the shared buffers, which are 64% of the limit.
// The table, t, has one row in each page.
func (i *incident) startWarmPostgres(t *testing.T, limitMiB int) (s service, connect func() psql) {
	data, buffersMiB := "/"+i.name, limitMiB*64/100
	shell(t, fmt.Sprintf("cd /disk; chown -R nobody .%[1]s; chmod 700 .%[1]s; : > .%[1]s/postgresql.conf", data))
	s = i.start(t, memoryMax(limitMiB)+" User=nobody", postgresBin+"postgres", "-D", data, "-k", data, "--listen_addresses=", "--fsync=off", "--jit=off",
		"--autovacuum=off", "--max_parallel_workers_per_gather=0", "--work_mem=1GB", fmt.Sprintf("--shared_buffers=%dMB", buffersMiB))
	awaitSlowly(t, "the database", func() bool {
		lock, _ := os.ReadFile(vmtest.DiskPath + data + "/postmaster.pid")
		return strings.Contains(string(lock), "ready")
	})
	connect = func() psql {
		p := psql{hog: startClient(t, onDisk(t, postgresBin+"psql", "--host="+data, "--username=postgres", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"))}
		p.send(t, "select pg_backend_pid()")
		p.backend = p.line(t)
		return p
	}
	loader := connect()
	loader.send(t, fmt.Sprintf(`create unlogged table t (id int, pad char(500)) with (fillfactor = 10);
		insert into t select generate_series(1, %d), 'x'; select 'loaded'`, (buffersMiB-2)*mib/8192))
	loader.ready(t).stop()
	return s, connect
}

// postgresSort has one backend read all the shared buffers, which become its resident memory, and sort more than fits beside them.
func postgresSort(t *testing.T, i *incident) {
	limit := sized(128, 400)
	s, connect := i.startWarmPostgres(t, limit)
	sorter := connect()
	i.begin()
	pause(t, warmTime())
	sorter.send(t, "select count(*) from t; select repeat(id::text, 2000) from t order by 1")
	// How long the sort takes depends on the emulator.
	kill := i.assertKilled(t, s, truth{cause: "spike|steady_growth", culprit: sorter.backend, limitMiB: limit})
	assertAttributes(t, kill, "process.pid", sorter.backend)
	// Its growth counts only within the window, which a livelock at the limit can fill.
	anon := kill.Int(t, "oom.victim.anon_rss")
	assert.LessOrEqual(t, growthOf(t, kill, sorter.backend), anon, "the shared buffers are not its growth")
	var tookMiB float64
	_, took, _ := strings.Cut(kill.Body().Str(), " took ")
	_, err := fmt.Sscanf(took, "%f MiB of anonymous memory", &tookMiB)
	require.NoError(t, err)
	// The body leaves out a slow beginning of up to a third of the rise, and the backend had some memory before that.
	assert.Greater(t, tookMiB*mib, 0.55*float64(anon))
	assert.Less(t, tookMiB*mib, 1.2*float64(anon))
}

// postgresIdle has the kernel choose an idle backend, for the shared buffers that it once read, when another one sorts.
func postgresIdle(t *testing.T, i *incident) {
	limit := sized(128, 400)
	s, connect := i.startWarmPostgres(t, limit)
	idle, sorter := connect(), connect()
	idle.send(t, "select count(*) from t")
	idle.ready(t)
	i.begin()
	pause(t, warmTime())
	began := time.Now()
	sorter.send(t, fmt.Sprintf("select repeat(n::text, %d) || pg_sleep(0.1) from generate_series(1000, 9999) n order by 1", limit*mib/400/4))
	kill := i.assertKilled(t, s, truth{cause: "neighbor", culprit: sorter.backend, limitMiB: limit})
	assertAttributes(t, kill, "process.pid", idle.backend)
	assertGrewSince(t, kill, began)
}

func (i *incident) redisCommand(args ...string) []string {
	return append([]string{
		"/usr/bin/redis-server", "--port", "0", "--unixsocket", "/tmp/" + i.name, "--dir", "/tmp", "--dbfilename", i.name + ".rdb",
		"--save", "", "--loglevel", "warning", "--enable-debug-command", "local",
	}, args...)
}

func (i *incident) redisClient(t *testing.T, args ...string) *exec.Cmd {
	awaitFile(t, "/tmp/"+i.name)
	return onDisk(t, "/usr/bin/redis-cli", append([]string{"-e", "-s", "/tmp/" + i.name}, args...)...)
}

func (i *incident) redis(t *testing.T, args ...string) {
	t.Helper()
	output, err := i.redisClient(t, args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// Each value in Redis takes a page.
const keysPerMiB = 256

// fillRedis makes the keys key:0 and so on.
func (i *incident) fillRedis(t *testing.T, sizeMiB int) {
	i.redis(t, "debug", "populate", strconv.Itoa(sizeMiB*keysPerMiB), "key", "4000")
}

// writeKeys writes so much in each span, until the test ends. Its choice of keys is an expression in Lua.
func (i *incident) writeKeys(t *testing.T, choice string, sizeMiB int, span time.Duration) {
	script := fmt.Sprintf("math.randomseed(redis.call('incr', 'seed')) for _ = 1, %d do redis.call('setrange', 'key:' .. %s, 3999, 'y') end",
		sizeMiB*keysPerMiB/int(2*span.Seconds()), choice)
	startClient(t, i.redisClient(t, "-r", "-1", "-i", "0.5", "eval", script, "0"))
}

// redisBgsave overwrites keys while a child saves them, so that each page is there twice. The data does not grow.
func redisBgsave(t *testing.T, i *incident) {
	limit := sized(96, 300)
	s := i.start(t, memoryMax(limit), i.redisCommand("--rdb-key-save-delay", "100000")...)
	i.fillRedis(t, limit*2/3)
	i.begin()
	pause(t, warmTime())
	i.redis(t, "bgsave")
	i.writeKeys(t, "redis.call('incr', 'written')", limit/3, 12*time.Second)
	kill := i.assertKilled(t, s, truth{cause: "copy_on_write", culprit: s.pid, limitMiB: limit})
	assert.NotContains(t, kill.Get("oom.findings"), "steady_growth")
}

// phpWorkers has a pool fork a worker for each slow request. It may have 50, and about 14 fit.
func phpWorkers(t *testing.T, i *incident) {
	limit := scaled(96)
	s := i.start(t, memoryMax(limit), "/usr/sbin/php-fpm8.2", "--no-php-ini", "--fpm-config", "/srv/php-fpm.conf")
	awaitFile(t, "/tmp/php-fpm.sock")
	i.begin()
	for requests := 0; requests < 50 && s.isRunning(); requests++ {
		request := onDisk(t, "/usr/bin/cgi-fcgi", "-bind", "-connect", "/tmp/php-fpm.sock")
		request.Env = []string{"REQUEST_METHOD=GET", "SCRIPT_FILENAME=/srv/page.php", fmt.Sprint("PAGE_MIB=", scaled(5))}
		startClient(t, request)
		pause(t, time.Second)
	}
	i.assertKilled(t, s, truth{cause: "many_processes", culprit: s.pid, limitMiB: limit})
}

// makeJobs runs make -j in a service without a limit, in a slice that has one.
func makeJobs(t *testing.T, i *incident) {
	limit := scaled(64)
	systemctl(t, "set-property", "--runtime", "build.slice", memoryMax(limit))
	i.watch(t, "/build.slice")
	i.begin()
	pause(t, leakTime()*2/3) // by then, the others leave it the CPU
	s := startService(t, i.name, "Slice=build.slice", "/usr/bin/make", "--silent", "-j", "-f", "/srv/jobs.mk", fmt.Sprint("JOB_MIB=", scaled(4)))
	kill := i.assertKilled(t, s, truth{cause: "many_processes", culprit: s.pid, limitMiB: limit})
	assert.Contains(t, kill.Get("oom.findings"), "parent_limit")
}

func tmpfsLog(t *testing.T, i *incident) {
	i.begin()
	limit := scaled(48)
	s := i.start(t, memoryMax(limit), "/usr/bin/python3", "/srv/chatty.py", rate(limit, 30*time.Second), "/dev/shm/chatty.log")
	i.assertKilled(t, s, truth{cause: "shmem", culprit: s.pid, limitMiB: limit})
}

// unreadSockets sends each of ever more connections what its receive buffer takes.
func unreadSockets(t *testing.T, i *incident) {
	const port = "7000"
	limit := scaled(32)
	s := i.start(t, memoryMax(limit), "/usr/bin/python3", "/srv/deaf.py", port)
	awaitFile(t, "/tmp/deaf")
	i.begin()
	for request := make([]byte, 300<<10); s.isRunning(); pause(t, sized(200, time.Duration(70))*time.Millisecond) {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		if err != nil {
			continue // it is dead
		}
		defer connection.Close()
		go func() { _, _ = connection.Write(request) }() // it may block until Close
	}
	kill := i.assertKilled(t, s, truth{cause: "kernel_memory", culprit: s.pid, limitMiB: limit})
	assert.Contains(t, kill.Body().Str(), "socket buffers")
}

// thrashingIndex has a heap that leaves an eighth of the limit for an index of a quarter. It is slow for long, until a little more is too much.
func thrashingIndex(t *testing.T, i *incident) {
	limit := scaled(64)
	shell(t, fmt.Sprintf("truncate -s %dM /disk/words", limit/4))
	i.begin()
	s := i.start(t, memoryMax(limit), "/usr/bin/python3", "/srv/search.py", strconv.Itoa(limit-limit/8-3), "/words", sized("40", "90"), strconv.Itoa(limit/16))
	i.assertKilled(t, s, truth{cause: "thrashing", culprit: s.pid, limitMiB: limit})
}

func memoryHigh(sizeMiB int) string {
	return fmt.Sprintf("MemoryHigh=%dM ManagedOOMMemoryPressure=kill ManagedOOMMemoryPressureLimit=20%%", sizeMiB)
}

// oomdWithoutSwap has a leak held at MemoryHigh, on a host with memory to spare.
func oomdWithoutSwap(t *testing.T, i *incident) {
	i.begin()
	limit := scaled(50)
	// systemd-oomd kills only within 30 seconds of some reclaim, so there must be page cache to reclaim.
	shell(t, fmt.Sprintf("truncate -s %dM /disk/templates", limit/4))
	s := i.start(t, memoryHigh(limit), "/usr/bin/python3", "/srv/leak.py", rate(limit, 20*time.Second), "/templates")
	kill := i.assertKilled(t, s, truth{cause: "pressure_kill", culprit: s.pid, limitMiB: limit, setting: "MemoryHigh"})
	assertAttributes(t, kill, "oom.killer", "systemd-oomd")
	assert.Contains(t, kill.Get("oom.findings"), `["pressure_kill","steady_growth"`)
}

// oomdWithSwap has a working set that MemoryHigh keeps going through swap.
func oomdWithSwap(t *testing.T, i *incident) {
	const limit = 50
	s := i.start(t, memoryHigh(limit), "/usr/bin/python3", "/srv/scan.py", strconv.Itoa(limit*3/2))
	systemctl(t, "set-property", "--runtime", s.unit, "IOReadIOPSMax="+swapDevice+" 150") // an emulated disk is as fast as memory
	kill := i.assertKilled(t, s, truth{cause: "pressure_kill", culprit: s.pid, limitMiB: limit, setting: "MemoryHigh"})
	assertAttributes(t, kill, "oom.killer", "systemd-oomd", "oom.findings", `["pressure_kill","thrashing"]`)
}

// startHostLeak takes what the host has left, in a service without a limit.
func (i *incident) startHostLeak(t *testing.T) service {
	available, err := strconv.Atoi(readNumbers("/proc", []string{"meminfo"})["MemAvailable"])
	require.NoError(t, err)
	return startService(t, i.name, "", "/usr/bin/python3", "/srv/leak.py", rate(available/mib, 20*time.Second))
}

func earlyoomLeak(t *testing.T, i *incident) {
	i.watch(t, "")
	startService(t, "earlyoom-daemon", "RootDirectory=/", "/bin/earlyoom", "-r", "0")
	s := i.startHostLeak(t)
	awaitSlowly(t, "the end of the leak", func() bool { return !s.isRunning() })
	kill := i.firstKill(t, s)
	i.assertExplained(t, kill, truth{cause: "steady_growth", culprit: s.pid})
	assertAttributes(t, kill, "oom.killer", "earlyoom")
}

// hostLeak has the kernel kill a bystander first, for its oom_score_adj, and then the leak.
func hostLeak(t *testing.T, i *incident) {
	i.watch(t, "")
	bystander := startService(t, "bystander", "OOMScoreAdjust=1000", i.redisCommand()...)
	i.fillRedis(t, 48)
	s := i.startHostLeak(t)
	kill := i.assertKilled(t, bystander, truth{cause: "neighbor", culprit: s.pid})
	assert.Contains(t, kill.Body().Str(), s.unit)
	kill = i.assertKilled(t, s, truth{cause: "steady_growth", culprit: s.pid})
	assert.Contains(t, kill.Get("oom.findings"), "host_exhausted")
}

// assertHealthy lets a service run for as long as the slowest leak. It must get no warning.
func (i *incident) assertHealthy(t *testing.T, s service) {
	pause(t, leakTime())
	assert.True(t, s.isRunning())
	assert.Empty(t, i.Records().OfOOM().Where(i.concerns).Bodies())
}

func healthyPageCache(t *testing.T, i *incident) {
	i.begin()
	limit := scaled(48)
	i.assertHealthy(t, i.start(t, memoryMax(limit), "/usr/bin/python3", "/srv/backup.py", rate(limit, leakTime()*2/3)))
}

// healthyNode keeps a fixed number of sessions, and leaves the others to the garbage collector.
func healthyNode(t *testing.T, i *incident) {
	i.assertHealthy(t, i.startNode(t, 128, "--max-old-space-size=48", "--max-semi-space-size=4", "/srv/sessions.js", "1536", "16"))
}

// healthyRedis is a cache that warms up to three quarters of its limit, ever more slowly as more of its keys are there.
func healthyRedis(t *testing.T, i *incident) {
	limit := scaled(48)
	s := i.start(t, memoryMax(limit), i.redisCommand()...)
	i.redis(t, "ping")
	i.begin()
	data := limit*3/4 - 8
	i.writeKeys(t, fmt.Sprintf("math.random(%d)", data*keysPerMiB), data, leakTime()/4)
	i.assertHealthy(t, s)
}
