//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// stressedCollector is one built collector that goes through every kind of trouble.
type stressedCollector struct {
	*harness.Collector
	*checkingSink
	stressSize
	machine       vmtest.Machine
	home, victims cgroup
}

func TestStressTrouble(t *testing.T) {
	guest := vmtest.Guest{Machines: []vmtest.Machine{vmtest.Linux612}, Programs: []vmtest.Program{collectorProgram}, MemoryMiB: 640, DiskMiB: 96, SwapMiB: 32}
	runStress(t, guest, func(t *testing.T, machine vmtest.Machine, e stressSize) {
		shell(t, "mkdir -p /var/log/pods; dd if=/dev/zero of=/disk/large bs=1M count=64 conv=fsync; echo 1 > /proc/sys/vm/drop_caches")
		p := &stressedCollector{stressSize: e, machine: machine, home: newCgroup(t, machine, "/system.slice/otelcol.service"), victims: newCgroup(t, machine, "/victims").limit(t, 8)}
		started := launch(t, "sockets: {interval: 1s}, pressure: {triggers: [{resource: memory, kind: some, threshold: 200ms, window: 2s}]}", throughHog(p.home))
		p.Collector, p.checkingSink = started.Collector, checkSink(t, started.Sink)
		p.awaitHealth(t)
		startSteady(t, machine, p.checkingSink)

		for _, trouble := range []struct {
			name string
			run  func(*testing.T)
		}{
			{"short_of_descriptors", p.testShortOfDescriptors},
			{"frozen", p.testFrozen},
			{"clock_forward", func(t *testing.T) { p.testClockStep(t, time.Hour) }},
			{"clock_back", func(t *testing.T) { p.testClockStep(t, -3*time.Hour) }},
			{"near_its_limit", p.testNearItsLimit},
			{"host_thrashing", p.testHostThrashing},
		} {
			t.Run(trouble.name, func(t *testing.T) {
				trouble.run(t)
				assert.True(t, hasSteadyReclaim(p.awaitHealth(t)), "the reclaim from before is still counted")
				p.assertNoFaults(t)
			})
		}
		p.Stop(t)
		assert.NotContains(t, p.Output(), " dropped ")
	})
}

var warningOfReceiver = regexp.MustCompile(`(?m)^\S+\t(?:warn|error)\t\S+\t(.*)\t.*"otelcol.component.kind": "receiver".*$`)

func warningsOf(collector *harness.Collector) (messages []string) {
	for _, match := range warningOfReceiver.FindAllStringSubmatch(collector.Output(), -1) {
		messages = append(messages, match[1])
	}
	return messages
}

// testShortOfDescriptors expects each source that must open a file to say once that it has failed, and its series to end
// and then go on with the same start and total. What is new meanwhile cannot be read: a cgroup gets no
// history, a pod whose kill comes before its names has none, and a trigger that was not registered stays computed.
func (p *stressedCollector) testShortOfDescriptors(t *testing.T) {
	var usual unix.Rlimit
	require.NoError(t, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, nil, &usual))
	allow := func(descriptors uint64) {
		require.NoError(t, unix.Prlimit(p.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: usual.Max}, nil))
	}
	defer allow(usual.Cur)
	// The first pod has the names read before descriptors run out. The second begins after that.
	const uid = "00000000-0000-0000-0000-00000000000"
	for _, number := range []string{"1", "2"} {
		require.NoError(t, os.Mkdir("/var/log/pods/shop_web"+number+"_"+uid+number, 0o755))
	}
	known := newCgroup(t, p.machine, "/kubepods/pod"+uid+"1")
	known.start(t, "ready", "pause").ready(t)
	p.awaitScrape(t, "its name", func(points harness.Points) bool { return len(points.With("k8s.pod.name", "web1")) > 0 })

	allow(0)
	p.awaitScrape(t, "the sources to say so", func(points harness.Points) bool {
		return points.Health("cgroups") == "unavailable none failed" && points.Health("processes") == "unavailable none failed"
	})
	warned := len(warningsOf(p.Collector))
	assert.Positive(t, warned)
	p.nextScrape(t)
	assert.Contains(t, openFiles(t, p.PID()), cgroup{p.machine, steadyPath}.either("memory.current", "memory.usage_in_bytes"), "the history goes on")
	inPod := newCgroup(t, p.machine, "/kubepods/pod"+uid+"2/"+strings.Repeat("c", 64)).limit(t, 2).kill(t)
	assertAttributes(t, p.takeKills(t, inPod)[0], "k8s.pod.name", "web2")
	p.takeKills(t, p.victims.killFor(t, p.trouble)...)
	assert.LessOrEqual(t, len(warningsOf(p.Collector)), warned+2, "a state is logged once")

	// With one or two to spare, a scrape fails in the middle.
	allow(usual.Cur)
	p.awaitHealth(t)
	for spare := range 3 {
		allow(uint64(lowestFreeDescriptor(p.PID()) + spare))
		p.nextScrape(t)
	}
}

func lowestFreeDescriptor(pid int) (fd int) {
	for ; ; fd++ {
		if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); err != nil {
			return fd
		}
	}
}

func (p *stressedCollector) testFrozen(t *testing.T) {
	freeze := func(frozen bool) {
		if p.machine.Cgroups != vmtest.V2 { // these guests mount no freezer
			require.NoError(t, unix.Kill(p.PID(), map[bool]unix.Signal{true: unix.SIGSTOP, false: unix.SIGCONT}[frozen]))
			return
		}
		state := map[bool]string{true: "1", false: "0"}[frozen]
		write(t, p.home.file("cgroup.freeze"), state)
		harness.Await(t, "the freezer", func() bool { return strings.Contains(readFile(t, p.home.file("cgroup.events")), "frozen "+state) })
	}
	counted := func(points harness.Points) float64 { return valueOf(points, "system.memory.linux.oom.kills") }
	before := counted(p.nextScrape(t))
	freeze(true)
	frozen := time.Now()
	victims := p.victims.killFor(t, p.trouble)
	thawed := time.Now()
	freeze(false)

	for _, kill := range p.takeKills(t, victims...) {
		assert.WithinRange(t, kill.Timestamp().AsTime(), frozen, thawed)
		assert.Positive(t, kill.Int(t, "oom.reclaim.completed"), "it has its profile")
	}
	assert.Equal(t, before+float64(len(victims)), counted(p.nextScrape(t)))
}

// testClockStep expects records and new processes to be dated by the new clock, and older processes to keep their creation time.
// No window or deadline moves. A step of under 2 seconds may not reach a creation time.
func (p *stressedCollector) testClockStep(t *testing.T, step time.Duration) {
	group := newCgroup(t, p.machine, fmt.Sprint("/step", step)).limit(t, 48)
	bystander := group.start(t, "name=bystander", "touch=8", "ready", "pause").ready(t)
	// These are large enough to be among the top.
	older := group.start(t, "adj=1000", "touch=12", "ready", "wait", "grow").ready(t)
	createdOf := func(h *hog) string {
		const metric = "process.memory.usage"
		points := p.awaitScrape(t, "the process", func(points harness.Points) bool { return len(pick(points, metric, "process.pid", h.pid())) > 0 })
		return pick(points, metric, "process.pid", h.pid()).One(t).Get("process.creation.time")
	}
	before := createdOf(older)

	require.NoError(t, unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(time.Now().Add(step).UnixNano()))))
	stepped := time.Now().Round(0)
	newer := group.start(t, "adj=1000", "touch=12", "ready", "wait", "grow").ready(t)
	after := createdOf(newer)
	assert.Equal(t, before, createdOf(older), "a resource never changes")
	created, err := time.Parse(time.RFC3339, after)
	require.NoError(t, err)
	assert.WithinRange(t, created, stepped.Add(-2*time.Second), time.Now(), "the kernel gives its boot in whole seconds")

	second := p.victims.kill(t)
	assert.WithinRange(t, p.takeKills(t, second)[0].Timestamp().AsTime(), stepped, time.Now())
	for victim, created := range map[*hog]string{older: before, newer: after} {
		// The other must not be chosen.
		for _, h := range []*hog{older, newer} {
			_ = tryWrite("/proc/"+h.pid()+"/oom_score_adj", map[bool]string{true: "1000", false: "0"}[h == victim])
		}
		victim.resume(t)
		victim.awaitKill(t)
		kill := p.takeKills(t, victim.pid())[0]
		assertAttributes(t, kill, "process.creation.time", created)
		// A listing that comes too late is given up.
		if top := kill.Get("oom.top_processes"); top != "" && kill.ObservedTimestamp().AsTime().Sub(kill.Timestamp().AsTime()) < 3*time.Second {
			assert.Contains(t, top, `"pid":`+bystander.pid())
		}
	}
}

// testNearItsLimit keeps the collector's cgroup in reclaim, and has its neighbors killed for it.
func (p *stressedCollector) testNearItsLimit(t *testing.T) {
	const headroomMiB = 24
	p.home.limit(t, p.home.usage(t)/mib+headroomMiB)
	defer p.home.limit(t, 4096)
	// If a victim exits while the kernel picks the next, that would be one of these two, though there is room again.
	write(t, fmt.Sprintf("/proc/%d/oom_score_adj", p.PID()), "-1000")
	reader := p.home.start(t, "adj=-1000", "stream=/disk/large")
	_, before := p.lastScrape()
	victims := p.home.killFor(t, p.trouble, "adj=1000")
	for _, kill := range p.takeKills(t, victims...) {
		assertAttributes(t, kill, "oom.domain.path", p.home.path)
	}
	p.awaitScrape(t, "scrapes in reclaim", func(points harness.Points) bool {
		return valueOf(points, "cgroup.memory.reclaim.duration", "cgroup.path", p.home.path) > 0
	})
	_, after := p.lastScrape()
	t.Logf("%d kills, %d scrapes", len(victims), after-before)
	reader.stop()
}

func (p *stressedCollector) testHostThrashing(t *testing.T) {
	const headroomMiB = 24
	p.awaitNoStall(t)
	group := newCgroup(t, p.machine, "/thrashers")
	available := int(number(t, "/proc/meminfo", "MemAvailable: +")) >> 10
	group.start(t, fmt.Sprint("touch=", available-headroomMiB), "ready", "pause").ready(t)
	group.start(t, "stream=/disk/large")
	_, before := p.lastScrape()
	victims := group.killFor(t, p.trouble, "adj=1000")
	p.awaitRecords(t, "a stall", func(records harness.Records) bool {
		return len(records.With("pressure.resource", "memory").With("pressure.stall.phase", "start")) > 0
	})
	for _, kill := range p.takeKills(t, victims...) {
		assertAttributes(t, kill, "oom.scope", "host")
	}
	p.awaitScrape(t, "scrapes in reclaim", func(points harness.Points) bool { return valueOf(points, "system.memory.linux.reclaim.duration") > 0 })
	_, after := p.lastScrape()
	t.Logf("%d kills, %d scrapes", len(victims), after-before)
}
