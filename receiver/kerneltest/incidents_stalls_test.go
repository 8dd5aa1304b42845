//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

const (
	compress = "/bin/sh -c 'exec gzip -9 < /dev/urandom'"
	checksum = "/usr/bin/md5sum /dev/zero"
	// lightService needs two thirds of a CPU.
	lightService = "compute=20 rest=10"
)

// TestStallIncidents has a busy bystander beside each victim: on the other CPU, on another disk, or under the same memory limit.
func TestStallIncidents(t *testing.T) {
	vmtest.Run(t, stallGuest(), func(t *testing.T, machine vmtest.Machine) {
		s := startStallSite(t)
		shell(t, `for disk in `+floodedDisk+` `+sized("", bufferedDisk+" "+indexDisk)+`; do
				mkdir /$disk
				/sbin/mkfs.ext4 -q -b 4096 -N 64 -J size=4 -E nodiscard,lazy_journal_init=1 /dev/$disk
				busybox mount -t ext4 /dev/$disk /$disk
			done
			echo $((8 << 20)) > /proc/sys/vm/dirty_background_bytes; echo $((24 << 20)) > /proc/sys/vm/dirty_bytes`)
		t.Run("io", s.testIO)
		t.Run("cpu", s.testCPU)
		if !testing.Short() {
			t.Run("memory", func(t *testing.T) { s.testMemory(t, machine) })
		}
		assert.Contains(t, s.withoutBPF.Output(), "culprits of stalls come from counters alone")
	})
}

func reader(device, blockSize string) string {
	return forever("dd if=/dev/" + device + " of=/dev/null iflag=direct status=none bs=" + blockSize)
}

func (s stallSite) testIO(t *testing.T) {
	// It moves more bytes than any culprit, and has its disk nearly to itself.
	startUnits(t, unit{"disk-bystander.service", "", reader(fastDisk, "1M")})
	tests := map[string]func(*testing.T){"direct_writes": s.testDirectWrites, "own_limit": s.testOwnIOLimit}
	if !testing.Short() {
		tests["buffered_writes"], tests["device_mapper"], tests["shared_limit"] = s.testBufferedWrites, s.testDeviceMapper, s.testSharedIOLimit
	}
	together(t, tests)
}

var flood = forever("dd if=/dev/zero of=/" + floodedDisk + "/copy oflag=direct conv=notrunc status=none bs=1M count=64")

// testDirectWrites has the io controller off, as systemd leaves it, and a victim that also uses the bystander's disk.
func (s stallSite) testDirectWrites(t *testing.T) {
	startUnits(t, unit{"orders.service", "", serve("commit=/" + floodedDisk + "/orders lookup=/dev/" + fastDisk + " rest=20")}, unit{"copy.service", "", flood})
	assert.NoFileExists(t, "/sys/fs/cgroup/system.slice/copy.service/io.stat")
	start := s.assertStall(t, stallTruth{victim: "orders.service", resource: "io", cause: "io_contention", culprit: "copy.service", process: "dd", device: floodedDisk})
	s.assertNoVictim(t, "copy.service", "io")
	withCulprits := func(points harness.Points) harness.Points {
		return points.Live().Named("cgroup.pressure.culprits").With("pressure.resource", "io")
	}
	scrape := s.AwaitScrape(t, "the victim's culprits", func(points harness.Points) bool {
		return len(withCulprits(points).With("systemd.unit.name", "orders.service")) > 0
	})
	assert.Empty(t, withCulprits(scrape).With("systemd.unit.name", "copy.service").Describe())
	systemctl(t, "stop", "orders.service")
	assertAttributes(t, s.awaitPhase(t, start, "end"), "pressure.stall.outcome", "stopped", "pressure.stall.cause", "io_contention")
}

// testBufferedWrites has a culprit that never touches the disk: the flusher and jbd2 do.
func (s stallSite) testBufferedWrites(t *testing.T) {
	startUnits(t, unit{"catalog.service", "", serve("lookup=/dev/" + bufferedDisk + " rest=20")},
		unit{"export.service", "", forever("dd if=/dev/zero of=/" + bufferedDisk + "/export conv=notrunc status=none bs=1M count=96")})
	s.assertStall(t, stallTruth{victim: "catalog.service", resource: "io", cause: "io_contention", culprit: "export.service", process: "dd", mayLackProcess: true, device: bufferedDisk})
}

// testDeviceMapper has the victim on one partition, and small reads from a volume on another.
func (s stallSite) testDeviceMapper(t *testing.T) {
	shell(t, `disk=/dev/`+mappedDisk+`; addpart $disk 1 2048 65536; addpart $disk 2 67584 131072
		/sbin/dmsetup create volume --noudevsync --table "0 131072 linear ${disk}2 0"`)
	startUnits(t, unit{"users.service", "", serve("lookup=/dev/" + mappedDisk + "1 rest=20")},
		unit{"scrub.service", "", "/bin/sh -c 'for i in 1 2 3 4 5 6 7 8; do dd if=/dev/dm-0 of=/dev/null iflag=direct bs=4k & done; wait'"})
	s.assertStall(t, stallTruth{victim: "users.service", resource: "io", cause: "io_contention", culprit: "scrub.service", process: "dd", device: mappedDisk})
}

// testOwnIOLimit is on the bystander's disk.
func (s stallSite) testOwnIOLimit(t *testing.T) {
	startUnits(t, unit{"restore.service", "Slice=restore.slice; IOReadBandwidthMax=/dev/" + fastDisk + " 256K", reader(fastDisk, "128k")})
	s.assertStall(t, stallTruth{victim: "restore.service", resource: "io", cause: "io_limit", limit: "restore.service", device: fastDisk})
}

func (s stallSite) testSharedIOLimit(t *testing.T) {
	const place = "Slice=tenant.slice; IOAccounting=yes"
	startUnits(t, unit{"tenant.slice", "IOReadBandwidthMax=/dev/" + fastDisk + " 1M", ""},
		unit{"mail.service", place, serve("lookup=/dev/" + fastDisk + " rest=20")},
		unit{"indexer.service", place, "/bin/dd if=/dev/" + fastDisk + " of=/dev/null iflag=direct bs=512k"})
	s.assertStall(t, stallTruth{victim: "mail.service", resource: "io", cause: "io_limit", limit: "tenant.slice", culprit: "indexer.service", process: "dd", device: fastDisk})
}

// testCPU has one incident after another on CPU 1. The bystander takes all that the agents leave of CPU 0.
func (s stallSite) testCPU(t *testing.T) {
	startUnits(t, unit{"spare.slice", "CPUWeight=1", ""}, unit{"cpu-bystander.service", "Slice=spare.slice; AllowedCPUs=0", checksum})
	// This comes second, because before Linux 6.2 turning the cpuset controller on resets every affinity.
	shell(t, fmt.Sprintf("for pid in %d %d $(cat /sys/fs/cgroup/kernelwatch.service/cgroup.procs); do taskset -a -p 1 $pid || taskset -a -p 1 $pid; done", os.Getpid(), s.withoutBPF.PID()))
	t.Run("cpuset", s.testCpuset)
	if !testing.Short() {
		t.Run("short_lived", s.testShortLived)
		t.Run("weights", s.testWeights)
		t.Run("busiest_victim", s.testBusiestVictim)
		t.Run("quotas", func(t *testing.T) {
			together(t, map[string]func(*testing.T){"own": s.testOwnQuota, "ancestor": s.testQuotaOfAncestor})
		})
		t.Run("lone_batch_job", s.testLoneBatchJob)
		t.Run("cpu_and_disk", s.testCPUAndDisk)
		t.Run("hundred_victims", s.testHundredVictims)
	}
}

func (s stallSite) testCpuset(t *testing.T) {
	startUnits(t, unit{"checkout.service", "Slice=shop.slice; AllowedCPUs=1", serve(lightService)},
		unit{"archive.service", "Slice=shop.slice; AllowedCPUs=1; CPUWeight=400", compress})
	assert.Equal(t, "1", readFile(t, "/sys/fs/cgroup/shop.slice/archive.service/cpuset.cpus.effective"))
	s.assertStall(t, stallTruth{victim: "checkout.service", resource: "cpu", cause: "cpu_contention", culprit: "archive.service", process: "gzip"})
}

// testShortLived has the cpu controller off, sched_setaffinity, and two aggressors that also stall each other.
func (s stallSite) testShortLived(t *testing.T) {
	const place = "Slice=flat.slice; CPUAffinity=1"
	jobs := "/bin/sh -c 'for i in 1 2 3; do while sha256sum /bin/dash; do :; done & done; wait'"
	startUnits(t, unit{"flat.slice", "DisableControllers=cpu", ""}, unit{"search.service", place, serve(lightService)},
		unit{"build.service", place, jobs}, unit{"tests.service", place, jobs})
	assert.NoFileExists(t, "/sys/fs/cgroup/flat.slice/build.service/cpu.weight")
	start := s.assertStall(t, stallTruth{victim: "search.service", resource: "cpu", cause: "cpu_contention", culprit: "build.service", process: "sha256sum", others: []string{"tests.service"}})
	assert.ElementsMatch(t, []string{"build.service", "tests.service"}, harness.Records(entries(t, start, "pressure.stall.culprits")).Each("name"))
	s.assertNoVictim(t, "build.service", "cpu")
	s.assertNoVictim(t, "tests.service", "cpu")
}

// testWeights has a second bystander on the victim's own CPU, which uses more of it than the culprit but only what the others leave.
func (s stallSite) testWeights(t *testing.T) {
	const place = "Slice=weighted.slice; CPUAffinity=1; "
	startUnits(t, unit{"login.service", place + "CPUWeight=1000", serve("compute=5 rest=60")},
		unit{"mixer.service", place + "CPUSchedulingPolicy=fifo; CPUSchedulingPriority=1", serve("compute=400 rest=700")},
		unit{"idle-bystander.service", place + "CPUWeight=1", checksum})
	s.assertStall(t, stallTruth{victim: "login.service", resource: "cpu", cause: "cpu_contention", culprit: "mixer.service", process: "python3"})
}

// testBusiestVictim has a victim that uses more than its culprit, which is in the root cgroup.
func (s stallSite) testBusiestVictim(t *testing.T) {
	startUnits(t, unit{"render.slice", "CPUWeight=150", ""}, unit{"render.service", "Slice=render.slice; CPUAffinity=1", compress})
	startHog(t, exec.CommandContext(t.Context(), "sh", "-c", "echo 0 > /sys/fs/cgroup/cgroup.procs; exec taskset -c 1 /usr/bin/sha1sum /dev/zero"))
	s.assertStall(t, stallTruth{victim: "render.service", resource: "cpu", cause: "cpu_contention", culprit: "/", process: "sha1sum"})
}

func (s stallSite) testOwnQuota(t *testing.T) {
	startUnits(t, unit{"thumbnails.service", "Slice=thumbnails.slice; CPUAffinity=1; CPUQuota=10%", compress})
	s.assertStall(t, stallTruth{victim: "thumbnails.service", resource: "cpu", cause: "cpu_quota", limit: "thumbnails.service"})
}

func (s stallSite) testQuotaOfAncestor(t *testing.T) {
	const place = "Slice=team.slice; CPUAffinity=1"
	startUnits(t, unit{"team.slice", "CPUQuota=30%", ""}, unit{"wiki.service", place, forever("sleep 0.3")}, unit{"report.service", place + "; CPUWeight=400", compress})
	s.assertStall(t, stallTruth{victim: "wiki.service", resource: "cpu", cause: "cpu_quota", limit: "team.slice", culprit: "report.service", process: "gzip"})
}

func (s stallSite) testLoneBatchJob(t *testing.T) {
	before := len(s.Records())
	startUnits(t, unit{"batch.service", "CPUAffinity=1", "/bin/sh -c 'for i in 1 2 3 4; do " + checksum + " & done; wait'"})
	start := s.assertStall(t, stallTruth{victim: "batch.service", resource: "cpu", cause: "own_load"})
	assert.Equal(t, "Info", start.SeverityText())
	assert.Empty(t, stallsOf(s.Records()[before:], "", "").With("cgroup.path", "").With("pressure.stall.phase", "start").Bodies(), "the host only repeats it")
}

// testCPUAndDisk has one unit that burns the CPU and one that floods the disk. Configured triggers watch the host too.
func (s stallSite) testCPUAndDisk(t *testing.T) {
	const place = "Slice=mixed.slice; CPUAffinity=1"
	startUnits(t, unit{"ledger.service", place, serve("compute=100 commit=/" + floodedDisk + "/ledger")},
		unit{"burn.service", place + "; CPUWeight=300", "/bin/sh -c 'for i in 1 2 3 4; do " + checksum + " & done; wait'"}, unit{"flood.service", "", flood})
	s.assertStall(t, stallTruth{victim: "ledger.service", resource: "cpu", cause: "cpu_contention", culprit: "burn.service", process: "md5sum"})
	s.assertStall(t, stallTruth{victim: "ledger.service", resource: "io", cause: "io_contention", culprit: "flood.service", process: "dd", device: floodedDisk})
	s.assertNoVictim(t, "burn.service", "cpu")
	s.assertNoVictim(t, "flood.service", "io")

	triggers := startTriggers(t, `{resource: io, kind: some, threshold: 200ms, window: 2s}, {resource: cpu, kind: some, threshold: 500ms, window: 2s, cgroups: [mixed.slice]}`)
	for resource, culprit := range map[string]string{"cpu": "burn.service", "io": "flood.service"} {
		start := awaitStalls(t, &triggers.Sink, "the trigger on "+resource, func(records harness.Records) harness.Records { return stallsOf(records, "", resource) })[0]
		t.Log(start.Body().Str())
		assertAttributes(t, entries(t, start, "pressure.stall.culprits")[0], "name", culprit)
		assertAttributes(t, entries(t, start, "pressure.stall.cgroups")[0], "name", "ledger.service")
		assert.NotContains(t, start.Get("pressure.stall.cgroups"), culprit)
	}
}

func (s stallSite) testHundredVictims(t *testing.T) {
	const victims = 100
	startHog(t, exec.CommandContext(t.Context(), "taskset", "-c", "1", "sh", "/srv/many.sh", strconv.Itoa(victims))).ready(t)
	defer shell(t, "kill $(cat /sys/fs/cgroup/many/*/cgroup.procs)")
	before := len(s.Records())
	startUnits(t, unit{"spin.service", "CPUAffinity=1", checksum})
	write(t, "/sys/fs/cgroup/many/cpu.weight", "1")
	crowd := awaitStalls(t, &s.Sink, "the record for all", func(records harness.Records) harness.Records {
		return records[before:].Where(func(r harness.Record) bool {
			return r.Get("pressure.stall.victims") != "" && r.Get("pressure.stall.culprits") != ""
		})
	})[0]
	t.Log(crowd.Body().Str())
	assertAttributes(t, entries(t, crowd, "pressure.stall.culprits")[0], "name", "spin.service", "process", "md5sum")
	pause(t, 15*time.Second)
	systemctl(t, "stop", "spin.service")
	end := s.awaitPhase(t, crowd, "end")
	assertAttributes(t, end, "pressure.stall.outcome", "recovered")
	assert.GreaterOrEqual(t, end.Int(t, "pressure.stall.victims"), victims*9/10)
	starts := stallsOf(s.Records()[before:], "", "cpu").With("pressure.stall.phase", "start")
	t.Logf("%d starts: %q", len(starts), starts.Bodies())
	assert.LessOrEqual(t, len(starts), 12)
}

func (s stallSite) testMemory(t *testing.T, machine vmtest.Machine) {
	shell(t, `mkswap /dev/`+swapDisk+`; busybox swapon /dev/`+swapDisk+`; cd /`+indexDisk+`
		for index in max:20 high:20 oomd:4 host:96; do dd if=/dev/zero of=${index%:*} oflag=direct bs=4M count=$((${index#*:} / 4)); done`)
	together(t, map[string]func(*testing.T){
		"livelock": s.testLivelock, "oomd": s.testHeldAtMemoryHigh,
		"shared_max":  func(t *testing.T) { s.testSharedMemoryLimit(t, "max", "MemoryMax", "memory_limit") },
		"shared_high": func(t *testing.T) { s.testSharedMemoryLimit(t, "high", "MemoryHigh", "memory_high") },
	})
	t.Run("host", func(t *testing.T) { s.testHostMemory(t, machine) })
}

// testLivelock has Redis go through more data than its limit holds, until it is stopped.
func (s stallSite) testLivelock(t *testing.T) {
	startUnits(t, unit{"redis.service", "MemoryMax=24M", "/usr/bin/redis-server --port 0 --unixsocket /tmp/redis --save '' --enable-debug-command yes"})
	harness.Await(t, "Redis", func() bool { _, err := os.Stat("/tmp/redis"); return err == nil })
	startUnits(t, unit{"client.service", "", "/bin/sh /srv/redis-client.sh"})
	start := s.assertStall(t, stallTruth{victim: "redis.service", resource: "memory", cause: "memory_limit", limit: "redis.service"})
	assert.Contains(t, start.Body().Str(), "it was at its memory.max of 24 MiB")
	ongoing := s.awaitPhase(t, start, "ongoing")
	assert.Greater(t, ongoing.Double(t, "pressure.stall.time"), start.Double(t, "pressure.stall.time"))
	assert.Greater(t, ongoing.Double(t, "pressure.stall.duration"), 60.0)
	systemctl(t, "stop", "client.service", "redis.service")
	end := s.awaitPhase(t, start, "end")
	assertAttributes(t, end, "pressure.stall.cause", "memory_limit", "pressure.stall.limit.path", "/system.slice/redis.service")
	assert.Regexp(t, `^"redis.service" was (stopped|killed) after`, end.Body().Str(), "systemd kills one that is too slow to stop")
}

func (s stallSite) testHeldAtMemoryHigh(t *testing.T) {
	startUnits(t, unit{"leak.service", "MemoryHigh=20M; MemorySwapMax=0; ManagedOOMMemoryPressure=kill; ManagedOOMMemoryPressureLimit=40%", serve("search=/" + indexDisk + "/oomd keep=1/999 rest=100")})
	start := s.assertStall(t, stallTruth{victim: "leak.service", resource: "memory", cause: "memory_high", limit: "leak.service"})
	end := s.awaitPhase(t, start, "end")
	kill := s.Records().Kills().With("cgroup.path", "/system.slice/leak.service").One(t)
	assertAttributes(t, end, "pressure.stall.outcome", "killed", "pressure.stall.kill.id", kill.Get("log.record.uid"), "pressure.stall.cause", "memory_high")
}

// startNeighbours starts a victim that needs an index in page cache, and a bystander that is larger than it and has long stopped growing.
func startNeighbours(t *testing.T, name, properties, step string, bystanderMiB int) {
	startUnits(t, unit{name + "-victim.service", properties, serve(step + "=/" + indexDisk + "/" + name + " rest=200")},
		unit{name + "-bystander.service", properties, serve(fmt.Sprintf("keep=%d/%[1]d compute=20 rest=200", bystanderMiB))})
	pause(t, 20*time.Second)
}

// testSharedMemoryLimit may show as a stall on I/O, since the victim waits for its index to be read again.
func (s stallSite) testSharedMemoryLimit(t *testing.T, name, setting, cause string) {
	properties := "MemorySwapMax=0; Slice=" + name + ".slice"
	startUnits(t, unit{name + ".slice", setting + "=100M", ""})
	startNeighbours(t, name, properties, "search", 40)
	startUnits(t, unit{name + "-cache.service", properties, serve("keep=8/40 rest=200")})
	s.assertStall(t, stallTruth{victim: name + "-victim.service", cause: cause, limit: name + ".slice", culprit: name + "-cache.service", process: "python3"})
}

func (s stallSite) testHostMemory(t *testing.T, machine vmtest.Machine) {
	headroomMiB := 32
	// This kernel finds some 70 MiB more than it has called available, and the index would fit.
	if machine == vmtest.Linux73 {
		headroomMiB = -16
	}
	shell(t, "busybox swapoff /dev/"+swapDisk)
	// A search needs few pages once the kernel has stopped reading ahead for it, and those would fit.
	startNeighbours(t, "host", "", "scan", 64)
	available, err := strconv.Atoi(readNumbers("/proc", []string{"meminfo"})["MemAvailable"])
	require.NoError(t, err)
	startUnits(t, unit{"import.service", "OOMScoreAdjust=1000", serve(fmt.Sprintf("keep=8/%d rest=10", available/mib-headroomMiB))})
	s.assertStall(t, stallTruth{victim: "host-victim.service", cause: "reclaim", culprit: "import.service", process: "python3"})
}
