//go:build linux

package explain

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

func TestQueryIsBlamedAndNotTheSharedBuffers(t *testing.T) {
	for _, restSeconds := range []int{0, 10, 100} {
		for _, idleBackends := range []int{1, 40} {
			t.Run(fmt.Sprint(restSeconds, "s_", idleBackends), func(t *testing.T) {
				m := newModel()
				postmaster := m.start("postgres", nil, 2)
				var idle *process.Footprint
				for range idleBackends {
					idle = m.fork(postmaster)
					m.take(idle, 1)
				}
				sorter := m.fork(postmaster)
				m.run(8, time.Second, func() { m.shmem += 27; touchShared(idle, 27) })
				m.rest(restSeconds)
				m.run(3, time.Second, func() { m.take(sorter, 45); touchShared(sorter, 70) })

				r := m.kill(sorter)
				assert.Equal(t, "[spike]", r.findings)
				assert.Regexp(t, `^"postgres" \(pid \d+, 347 MiB resident\) in "a.service" took 13\d MiB of anonymous memory within [23]\.\d s, and the kernel killed it `+
					`when the service reached its memory limit of 400 MiB. Bound the request or job that "postgres" was running, or raise MemoryMax of "a.service".$`, r.body)
				assert.InDelta(t, 135, r.of(sorter)[0], 1)
				assert.InDelta(t, 135, r.of(sorter)[1], 2)

				r = m.kill(idle)
				assert.Equal(t, "[neighbor spike]", r.findings)
				assert.Equal(t, sorter.PID, r.culprit)
				assert.Equal(t, sorter.PID, r.Explanation.Top[0].PID)
				assert.LessOrEqual(t, r.of(idle)[1], int64(1), "shared pages that it touched are no growth")
			})
		}
	}
}

func TestCopyOnWrite(t *testing.T) {
	for _, restSeconds := range []int{0, 10, 100} {
		for _, seconds := range []uint64{1, 10} {
			m := newModel()
			parent := m.start("redis", nil, 0)
			m.run(7, time.Second, func() { m.take(parent, 40) })
			m.rest(restSeconds)
			child := m.fork(parent)
			m.run(int(seconds), time.Second, func() { m.rewrite(parent, 120/seconds) })
			for _, victim := range []*process.Footprint{parent, child} {
				r := m.kill(victim)
				assert.Equal(t, "[copy_on_write]", r.findings)
				assert.Equal(t, parent.PID, r.culprit)
				assert.Contains(t, r.body, "forked pid 11, then writes to the memory that they shared made 120 MiB of copies")
				assert.Equal(t, [2]int64{120, 0}, r.of(child), "it keeps the originals, and added nothing")
				assert.Equal(t, [2]int64{280, map[bool]int64{false: 400, true: 120}[restSeconds > 60]}, r.of(parent))
			}
		}
	}
}

func TestOldWorkersThatCopyTheirParent(t *testing.T) {
	m := newModel()
	parent := m.start("server", nil, 160)
	workers := []*process.Footprint{m.fork(parent), m.fork(parent), m.fork(parent)}
	m.rest(100)
	m.run(20, time.Second, func() {
		for _, worker := range workers {
			m.rewrite(worker, 4)
		}
	})
	r := m.kill(workers[0])
	assert.Equal(t, "[copy_on_write]", r.findings)
	assert.Equal(t, [2]int64{80, 80}, r.of(workers[0]))
}

func TestForkedChildThatAllocatesMakesNoCopies(t *testing.T) {
	m := newModel()
	parent := m.start("server", nil, 200)
	m.rest(100)
	child := m.fork(parent)
	m.run(1, time.Second, func() { m.take(parent, 60); m.take(child, 140) })
	r := m.kill(child)
	assert.Equal(t, "[spike]", r.findings)
	assert.Equal(t, [2]int64{140, 140}, r.of(child))
}

func TestManyProcesses(t *testing.T) {
	for name, start := range map[string]func(*model, *process.Footprint) *process.Footprint{
		"forked": (*model).fork,
		"through a driver": func(m *model, starter *process.Footprint) *process.Footprint {
			return m.start("cc1", m.start("gcc", starter, 0), 0)
		},
	} {
		for _, each := range []time.Duration{50 * time.Millisecond, time.Second, 20 * time.Second} {
			for _, count := range []uint64{3, 6, 39} {
				m := newModel()
				starter, last := m.start("make", nil, 10), new(process.Footprint)
				m.run(int(count), each, func() { last = start(m, starter); m.take(last, 390/count) })
				r := m.kill(last)
				assert.Equal(t, "[many_processes]", r.findings, "%s %s %d", name, each, count)
				assert.Equal(t, starter.PID, r.culprit, "%s %s %d", name, each, count)
				assert.Regexp(t, fmt.Sprintf(`ran %d (workers|processes such as "cc1") that`, count), r.body)
			}
		}
	}
}

func TestOneOfManyWorkersLeaks(t *testing.T) {
	for _, restSeconds := range []int{10, 100} {
		m := newModel()
		parent := m.start("server", nil, 10)
		var workers []*process.Footprint
		m.run(5, time.Second, func() { workers = append(workers, m.fork(parent)); m.take(m.processes[len(workers)], 60) })
		m.rest(restSeconds)
		m.run(30, time.Second, func() { m.take(workers[2], 3) })
		r := m.kill(workers[2])
		assert.Equal(t, "[steady_growth]", r.findings)
		assert.Equal(t, workers[2].PID, r.culprit)
	}
}

func TestAllWorkersLeak(t *testing.T) {
	for _, each := range []time.Duration{time.Second, time.Minute} {
		for _, restSeconds := range []int{0, 100} {
			m := newModel()
			parent := m.start("server", nil, 40)
			workers := []*process.Footprint{m.fork(parent), m.fork(parent), m.fork(parent), m.fork(parent)}
			m.rest(restSeconds)
			m.run(90, each, func() {
				for _, worker := range workers {
					m.take(worker, 1)
				}
			})
			r := m.kill(workers[0])
			assert.Equal(t, "[steady_growth many_processes]", r.findings, "%s %d", each, restSeconds)
			assert.Regexp(t, `ran 4 workers that together took 3\d\d MiB over .*\. Look for a leak .* in "server"`, r.body)
		}
	}
}

func TestSpikeThatEndsALongLeak(t *testing.T) {
	m := newModel()
	leak := m.start("leak", nil, 10)
	m.run(340, time.Minute, func() { m.take(leak, 1) })
	m.rest(60)
	job := m.start("cron", nil, 0)
	m.run(2, time.Second, func() { m.take(job, 25) })
	r := m.kill(leak)
	assert.Equal(t, "[steady_growth]", r.findings)
	assert.Equal(t, leak.PID, r.culprit)

	// A garbage collector frees all but 1 MiB of each cycle.
	m = newModel()
	leak = m.start("leak", nil, 10)
	for range 285 {
		m.run(3, time.Second, func() { m.take(leak, 35) })
		m.rest(1)
		leak.Anon, leak.Resident, m.anon = leak.Anon-104*mib, leak.Resident-104*mib, m.anon-104
	}
	m.run(3, time.Second, func() { m.take(leak, 35) })
	assert.Equal(t, "[steady_growth]", m.kill(leak).findings)

	// The growth ended long before the job.
	m = newModel()
	server := m.start("server", nil, 10)
	m.run(340, time.Minute, func() { m.take(server, 1) })
	m.run(24, time.Hour, func() {})
	m.rest(60)
	job = m.start("cron", nil, 0)
	m.run(2, time.Second, func() { m.take(job, 25) })
	assert.Equal(t, job.PID, m.kill(server).culprit)
}

func TestLittleGrowthOfAnotherKindIsNoCause(t *testing.T) {
	m := newModel()
	heap := m.start("java", nil, 392)
	m.rest(200)
	m.run(8, 5*time.Second, func() { m.socket++ })
	r := m.kill(heap)
	assert.Equal(t, "[]", r.findings)
	assert.Contains(t, r.body, "held 392 MiB of anonymous memory")
}

func TestSlowLeakIsBlamedAndNotTheLastStraw(t *testing.T) {
	m := newModel()
	large, leak := m.start("large", nil, 200), m.start("leak", nil, 10)
	m.run(10, 24*time.Hour, func() {})
	m.run(180, 10*time.Minute, func() { m.take(leak, 1) })
	m.rest(70)
	m.start("cron", nil, 10)
	m.rest(1)
	r := m.kill(large)
	assert.Equal(t, "[neighbor steady_growth]", r.findings)
	assert.Equal(t, leak.PID, r.culprit)
	assert.Regexp(t, ` over [\d.]+ h,`, r.body)
}

func TestStepBesideALongLeakIsNotTheLeak(t *testing.T) {
	for _, c := range []struct {
		leaked, step uint64
		findings     string
		body         string
	}{
		{160, 216, "[]", `^"job" .* took 216 MiB of anonymous memory within .* Bound the request or job that "job"`},
		{280, 96, "[steady_growth neighbor]", `^"leaker" .* took 2\d\d MiB of anonymous memory over \d+ min.* Look for a leak .* in "leaker"`},
	} {
		m := newModel()
		leaker, job := m.start("leaker", nil, 10), m.start("job", nil, 5)
		m.run(8, 10*time.Minute, func() { m.take(leaker, c.leaked/8) })
		m.rest(90)
		m.run(2, time.Second, func() { m.take(job, c.step/2) })
		m.rest(200)
		m.run(5, time.Second, func() { m.take(job, 1) })
		r := m.kill(job)
		assert.Equal(t, c.findings, r.findings)
		assert.Regexp(t, c.body, r.body)
	}
}

func TestWhatIsNoStepBesideALeak(t *testing.T) {
	rise := func(m *model, p *process.Footprint, steps int) {
		m.run(steps, 10*time.Minute, func() { m.take(p, 20) })
	}
	for name, leak := range map[string]func(m *model, cache *process.Footprint) *process.Footprint{
		"what a worker inherits": func(m *model, cache *process.Footprint) *process.Footprint {
			master := m.start("master", nil, 170)
			rise(m, cache, 7)
			worker := m.fork(master)
			rise(m, worker, 4)
			return worker
		},
		"a young process": func(m *model, cache *process.Footprint) *process.Footprint {
			rise(m, cache, 15)
			young := m.start("young", nil, 0)
			m.run(2, 20*time.Minute, func() { m.take(young, 45) })
			return young
		},
	} {
		m := newModel()
		leaker := leak(m, m.start("cache", nil, 5))
		r := m.kill(leaker)
		assert.Equal(t, "[steady_growth]", r.findings, name)
		assert.Equal(t, leaker.PID, r.culprit, name)
	}
}

func TestStepIsWhatStayed(t *testing.T) {
	over := func(sizes ...int64) (c curve) {
		for i, bytes := range sizes {
			c = append(c, point{time.Duration(len(sizes)-1-i) * time.Minute, bytes})
		}
		return c
	}
	step, found := over(10, 10, 10, 10, 10, 50, 90, 90, 95).step(time.Hour)
	assert.True(t, found)
	assert.Equal(t, rise{bytes: 80, over: 2 * time.Minute}, step)
	_, found = over(10, 20, 30, 40, 50, 60, 170, 80, 90).step(time.Hour)
	assert.False(t, found)
}

func TestWarmUpIsNotBlamedInPlaceOfAStep(t *testing.T) {
	m := newModel()
	db, leaker, job := m.start("db", nil, 5), m.start("leaker", nil, 5), m.start("job", nil, 5)
	m.run(3, 10*time.Minute, func() { m.take(leaker, 20) })
	m.run(7, 20*time.Second, func() { m.take(db, 20) })
	m.run(5, 10*time.Minute, func() { m.take(leaker, 20) })
	m.run(1, time.Second, func() { m.take(job, 80) })
	m.rest(200)
	assert.Equal(t, leaker.PID, m.kill(job).culprit)
	leaker.Started, leaker.PID = 0, 99 // no list has it any more
	assert.Equal(t, job.PID, m.kill(job).culprit)
}

func TestSlowStartIsNoPartOfTheGrowth(t *testing.T) {
	for _, startSeconds := range []int{25, 70} {
		m := newModel()
		p := m.start("node", nil, 0)
		m.run(10, time.Duration(startSeconds)*time.Second/10, func() { m.take(p, 8) })
		m.run(20, time.Second, func() { m.take(p, 16) })
		r := m.kill(p)
		assert.Equal(t, "[steady_growth]", r.findings)
		assert.InDelta(t, 20, r.Explanation.Cause.Over.Seconds(), 2, r.body)
		assert.InDelta(t, 320*mib, r.Explanation.Cause.Bytes, 20*mib, r.body)
	}
}

func TestOtherKinds(t *testing.T) {
	m := newModel()
	server, logger := m.start("server", nil, 220), m.start("logger", nil, 10)
	m.rest(100)
	m.run(17, time.Second, func() { m.shmem += 10; logger.Written = size(m.shmem) })
	r := m.kill(server)
	assert.Equal(t, "[shmem steady_growth neighbor]", r.findings)
	assert.Equal(t, logger.PID, r.culprit, "the trigger wrote nothing")

	m = newModel()
	reader := m.start("reader", nil, 250)
	m.rest(100)
	m.run(15, time.Second, func() { m.socket += 10 })
	r = m.kill(reader)
	assert.Equal(t, "[kernel_memory steady_growth]", r.findings)
	assert.Contains(t, r.body, "took 150 MiB of socket buffers over 15 s")
}

func TestFilesLeftOnTmpfsAreBlamedForTheNextKill(t *testing.T) {
	m := newModel()
	m.shmem = 380
	m.rest(100)
	victim := m.start("server", nil, 20)
	m.rest(1)
	r := m.kill(victim)
	assert.Equal(t, "[shmem]", r.findings)
	assert.Zero(t, r.culprit)
	assert.Regexp(t, `^Tmpfs or shared memory held 380 MiB, and the kernel killed "server"`, r.body)
}

func TestThrashingLeadsOnlyIfNothingIsGrowing(t *testing.T) {
	m := newModel()
	p := m.start("reader", nil, 0)
	m.run(3, time.Second, func() { m.take(p, 100) })
	m.run(30, time.Second, func() { m.refaulted += 50 })
	assert.Equal(t, "[thrashing]", m.kill(p).findings)
	m.run(1, time.Second, func() { m.take(p, 50) })
	assert.Equal(t, "[thrashing]", m.kill(p).findings, "a little more was too much")

	m = newModel()
	p = m.start("reader", nil, 0)
	m.run(400, time.Second, func() { m.refaulted += 50; m.take(p, 1) })
	assert.Equal(t, "[steady_growth thrashing]", m.kill(p).findings)
}

func TestWarmUpAndLastStrawAreNoLeak(t *testing.T) {
	m := newModel()
	p := m.start("reader", nil, 0)
	m.run(85, time.Second, func() { m.take(p, 4) })
	m.run(60, time.Second, func() { m.refaulted += 50 })
	m.run(10, time.Second, func() { m.take(p, 6) })
	assert.Equal(t, "[thrashing]", m.kill(p).findings)
}

func TestThrashingOnASlowDisk(t *testing.T) {
	m := newModel()
	p := m.start("reader", nil, 0)
	m.run(3, time.Second, func() { m.take(p, 100) })
	m.run(30, time.Second, func() { m.refaulted++ })
	e := m.evidence(p)
	e.Killer, e.Pressure = "systemd-oomd", optional.Of(0.7)
	assert.Equal(t, "[pressure_kill thrashing]", explained(e).findings)
}

func TestLeakThatEndsInALivelock(t *testing.T) {
	for _, seconds := range []int{10, 30, 55, 70, 540} {
		m := newModel()
		bystander, leak := m.start("bystander", nil, 38), m.start("leak", nil, 0)
		m.rest(100)
		m.run(20, time.Second, func() { m.take(leak, 18) })
		m.run(seconds, time.Second, func() { m.refaulted += 50 })
		assert.Equal(t, "[steady_growth thrashing]", m.kill(leak).findings, seconds)
		r := m.kill(bystander)
		assert.Equal(t, "[neighbor steady_growth thrashing]", r.findings, seconds)
		assert.Equal(t, leak.PID, r.culprit, seconds)
	}
}

func TestLackOfEvidenceIsSaid(t *testing.T) {
	m := newModel()
	a := m.start("a", nil, 190)
	m.start("b", nil, 190)
	m.rest(100)
	r := m.kill(a)
	assert.Equal(t, "[]", r.findings)
	assert.Zero(t, r.culprit)
	assert.Contains(t, r.body, "The evidence is not enough")

	// Neither was listed before, so either may have grown.
	m = newModel()
	a, b := m.start("a", nil, 150), m.start("b", nil, 150)
	m.rest(100)
	m.run(1, time.Second, func() { m.take(b, 100) })
	m.past.Processes = nil
	r = m.kill(a)
	assert.Equal(t, oom.Spike, r.Explanation.Findings[0])
	assert.Zero(t, r.culprit)
	assert.Contains(t, r.body, "The evidence is not enough to blame one process")
}

func TestCgroupThatFillsBeforeItsFirstSample(t *testing.T) {
	m := newModel()
	victim := m.start("hog", nil, 400)
	m.now += 300 * time.Millisecond
	r := m.kill(victim)
	assert.Equal(t, "[spike]", r.findings)
	assert.Contains(t, r.body, "took 400 MiB of anonymous memory within 300 ms")
	assert.Nil(t, r.Explanation.Baseline)
}

func TestListThatWasReadLateHidesNoCulprit(t *testing.T) {
	m := newModel()
	victim := m.start("hog", nil, 10)
	m.run(1, time.Second, func() { m.take(victim, 390) })
	m.past.Processes[0].Largest = m.list()
	assert.Equal(t, victim.PID, m.kill(victim).culprit)
}

func TestTriggerThatIsGoneKeepsItsCgroup(t *testing.T) {
	m := newModel()
	victim, trigger := m.start("quiet", nil, 100), m.start("greedy", nil, 10)
	m.run(1, time.Second, func() { m.take(trigger, 290) })
	e := m.evidence(victim)
	e.Members[0].Cgroup = ""
	assert.Equal(t, modelCgroup, explained(e).Explanation.Cause.Culprit.OrZero().Cgroup)
}
