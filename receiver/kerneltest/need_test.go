//go:build linux && kernels

package kerneltest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/psi"
	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// adviceMargin is that of deploy/prometheus/rules.yml.
const adviceMargin = 1.15

// databasePages is the size of the database, which has a row in each page.
const databasePages = 6000

// sizedProgram does a fixed amount of work at a fixed pace.
type sizedProgram struct {
	name, script string
	// watchedMiB is its limit while its need is measured.
	watchedMiB int
}

// TestAdvisedLimit takes the truth from running each program again, at other limits. The guest's
// clock counts instructions, so that the share of time stalled does not depend on the host's load.
func TestAdvisedLimit(t *testing.T) {
	guest := vmtest.Guest{
		Machines: v2Machines, Programs: []vmtest.Program{hogProgram}, DiskMiB: 128, CountInstructions: true, Timeout: 2 * time.Hour,
		Files: []vmtest.File{vmtest.DebianPackages("coreutils", "mbuffer", "sqlite3")},
	}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		// With room to spare, huge pages add some MiB to what sort takes. Its input is large enough for that to matter little.
		shell(t, `yes $(printf %04000d 0) | head -n 12000 > /tmp/lines; truncate -s 80M /disk/stream
			/usr/bin/sqlite3 /disk/db 'create table t(pad); insert into t select zeroblob(3900) from generate_series(1, 6000)'; sync`)
		t.Log("read_ahead_kb is", readFile(t, "/sys/block/vda/queue/read_ahead_kb"))
		// Without memory.peak, a peak must last until the next sample.
		hold := "0.1"
		if machine == vmtest.Linux510 {
			hold = "1.5"
		}
		queries := func(mapped int) string {
			return fmt.Sprintf(`(echo 'pragma mmap_size = %d;'; for i in $(seq 16); do echo 'select sum(length(pad)) from t;'; sleep 0.2; done) | /usr/bin/sqlite3 -bail /disk/db`, mapped)
		}
		programs := []sizedProgram{
			{"sort", `for i in 1 2; do sleep 3; /usr/bin/sort /tmp/lines | (sleep ` + hold + `; wc -l); done; sleep 3`, 128},
			{"sqlite-read", queries(0), 128},
			{"sqlite-mmap", queries(64 * mib), 128},
			// mbuffer itself would read past the page cache.
			{"mbuffer", `/bin/cat /disk/stream | /usr/bin/mbuffer -q -m 24M -s 64k -r 4M -R 4M`, 48},
		}
		for _, program := range programs {
			t.Run(program.name, func(t *testing.T) {
				need, possible := program.watch(t, machine, program.watchedMiB*mib)
				advice := int(adviceMargin * max(need, possible))
				t.Logf("need %.1f MiB, possible need %.1f MiB, advice %.1f MiB", need/mib, possible/mib, float64(advice)/mib)
				assert.True(t, program.runsWell(t, machine, advice), "at the advised limit")
				tooLow := advice * 10 / 13
				if !testing.Short() {
					smallest := program.bisect(t, machine, advice/2, advice)
					t.Logf("the advice is %.2f times the smallest limit, %.1f MiB", float64(advice)/float64(smallest), float64(smallest)/mib)
					assert.GreaterOrEqual(t, smallest, tooLow)
					return
				}
				assert.False(t, program.runsWell(t, machine, tooLow), "at the advice divided by 1.3")
			})
		}
		t.Run("thrashing", func(t *testing.T) {
			const limit = 16 * mib
			need, _ := programs[1].watch(t, machine, limit)
			assert.Greater(t, need, float64(limit))
			assert.Less(t, need, float64(databasePages*4096), "the size of the database")
		})
	})
}

// watch returns what the rules take: the highest need, and the possible need of late.
func (p sizedProgram) watch(t *testing.T, machine vmtest.Machine, limit int) (need, possible float64) {
	r := harness.StartReceiver(t, `{collection_interval: 2s, oom: {backend: kmsg, recover: false},
		host: {enabled: false}, processes: {enabled: false}, sockets: {enabled: false}, gpu: {enabled: false}}`)
	r.FirstScrape(t)
	group := p.newCgroup(t, machine, limit)
	defer group.remove(t)
	succeeded, _ := p.run(t, group)
	require.True(t, succeeded)
	r.NextScrape(t)
	r.Stop(t)
	points := r.Points().Live().With("cgroup.path", group.path)
	for _, name := range []string{"usage", "working_set", "peak", "need", "possible_need"} {
		var line strings.Builder
		for _, value := range points.Named("cgroup.memory." + name).Values() {
			fmt.Fprintf(&line, " %.1f", value/mib)
		}
		t.Logf("%s in MiB:%s", name, line.String())
	}
	if p.name == "mbuffer" {
		require.Greater(t, slices.Max(points.Named("cgroup.memory.usage").Values()), 0.95*float64(limit), "the stream fills the limit")
	}
	needs, possibles := points.Named("cgroup.memory.need").Values(), points.Named("cgroup.memory.possible_need").Values()
	require.NotEmpty(t, needs)
	return slices.Max(needs), slices.Max(possibles[len(possibles)*2/3:])
}

// newCgroup also empties the page cache, so that the program is charged for what it reads.
func (p sizedProgram) newCgroup(t *testing.T, machine vmtest.Machine, limit int) cgroup {
	write(t, "/proc/sys/vm/drop_caches", "1")
	group := newCgroup(t, machine, "/system.slice/"+p.name+".service")
	write(t, group.file("memory.max"), strconv.Itoa(limit))
	write(t, group.file("memory.oom.group"), "1") // any kill shows in the shell's status
	return group
}

// run returns the share of the time in which the program stalled on memory.
func (p sizedProgram) run(t *testing.T, group cgroup) (succeeded bool, stalled float64) {
	command, began := group.command(t, "exec", "/bin/sh", "-ec", "{ "+p.script+"; } > /dev/null"), time.Now()
	command.Stderr = os.Stderr
	err := command.Run()
	if err != nil {
		require.EqualError(t, err, "signal: killed")
	}
	elapsed := time.Since(began)
	pressure, parseErr := psi.Parse([]byte(readFile(t, group.file("memory.pressure"))))
	require.NoError(t, parseErr)
	return err == nil, float64(pressure.Some.OrZero().TotalMicros) / float64(elapsed.Microseconds())
}

func (p sizedProgram) runsWell(t *testing.T, machine vmtest.Machine, limit int) bool {
	group := p.newCgroup(t, machine, limit)
	defer group.remove(t)
	succeeded, stalled := p.run(t, group)
	refaults, err := kernelfile.Lookup([]byte(readFile(t, group.file("memory.stat"))), "workingset_refault_file")
	require.NoError(t, err)
	t.Logf("at %.1f MiB: killed %t, stalled %.2f%%, %d refaults", float64(limit)/mib, !succeeded, 100*stalled, refaults)
	// The kernel counts most of the wait for a read() of evicted pages as a stall on I/O, and not on memory.
	// A stream has such waits too, when its readahead is evicted before it is used.
	if refaults > databasePages {
		return false
	}
	return succeeded && stalled < 0.01
}

// bisect returns a limit that is too low, within 3% of the smallest at which the program runs well.
func (p sizedProgram) bisect(t *testing.T, machine vmtest.Machine, low, high int) int {
	for high-low > low*3/100 {
		if middle := (low + high) / 2; p.runsWell(t, machine, middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return low
}
