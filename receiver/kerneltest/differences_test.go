//go:build linux && kernels

package kerneltest

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

// TestKernelDifferences is all that CI runs on the machines other than 6.12. In
// one boot of each, it repeats the scenarios that depend most on the kernel's
// release or on the layout of cgroups.
func TestKernelDifferences(t *testing.T) {
	var (
		releases = []vmtest.Machine{vmtest.Linux510, vmtest.Linux61, vmtest.Linux73}
		extremes = []vmtest.Machine{vmtest.Linux510, vmtest.Linux73}
		all      = append([]vmtest.Machine{vmtest.Linux61V1, vmtest.Linux61Hybrid}, releases...)
	)
	guest := vmtest.Guest{
		Machines: all, ShortMachines: all, MemoryMiB: 512, DiskMiB: 64, SwapMiB: 32,
		Programs: []vmtest.Program{hogProgram, talkProgram, earlyoomProgram}, Modules: diagModules, BootArgs: []string{"printk.devkmsg=on"},
	}
	vmtest.Run(t, guest, func(t *testing.T, machine vmtest.Machine) {
		on := func(machines []vmtest.Machine, name string, body func(*testing.T, vmtest.Machine)) {
			if slices.Contains(machines, machine) {
				t.Run(name, func(t *testing.T) { body(t, machine) })
				removeCgroups(t)
			}
		}
		on(all, "readings", testReadings)
		shell(t, "swapoff /dev/vdb || true") // the readings leave it off, but -run may have left them out
		on(releases, "processes", func(t *testing.T, machine vmtest.Machine) {
			testProcessReadings(t, newCgroup(t, machine, "/bpf/readings"), "bpf")
			testExits(t, newCgroup(t, machine, "/bpf/exits"), "bpf")
		})
		on(append(extremes, vmtest.Linux61Hybrid), "sockets", func(t *testing.T, machine vmtest.Machine) {
			w := startTCPWatcher(t, machine)
			testJobs(t, w)
			testUDPDrops(t, w)
		})
		on([]vmtest.Machine{vmtest.Linux510}, "cpu_stalls", func(t *testing.T, machine vmtest.Machine) { testCPUStalls(t, &killWatcher{machine: machine}) })
		// The kernel limits the rate of its reports, so this comes before the many kills.
		on(append(extremes, vmtest.Linux61V1), "fallbacks", testFallbacks)
		on(append(releases, vmtest.Linux61V1), "kills", testKills)
	})
}

// removeCgroups kills what a scenario has left running and removes its cgroups, so that the next can use any path.
func removeCgroups(t *testing.T) {
	require.True(t, vmtest.InGuest())
	var dirs []string
	require.NoError(t, filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && fileExists(path+"/../cgroup.procs") {
			dirs = append(dirs, path)
		}
		return err
	}))
	for _, dir := range slices.Backward(dirs) {
		harness.Await(t, "the removal of "+dir, func() bool {
			for member := range strings.FieldsSeq(readFile(t, dir+"/cgroup.procs")) {
				pid, err := strconv.Atoi(member)
				require.NoError(t, err)
				require.Positive(t, pid)
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
			}
			return syscall.Rmdir(dir) == nil
		})
	}
}
