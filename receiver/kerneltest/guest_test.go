//go:build linux && kernels

// Package kerneltest tests the receiver and the built collector on real kernels.
package kerneltest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelwatch/kernelwatch/internal/vmtest"
	"github.com/kernelwatch/kernelwatch/receiver/internal/harness"
)

const (
	mib    = 1 << 20
	nobody = 65534
)

var (
	hogProgram       = vmtest.CProgram("hog", "testdata/hog.c")
	collectorProgram = vmtest.BuiltProgram("otelcol-kernelwatch")

	v2Machines = []vmtest.Machine{vmtest.Linux510, vmtest.Linux61, vmtest.Linux612, vmtest.Linux73}
)

// sized picks the size of a scenario: CI runs with -short.
func sized[T any](short, full T) T {
	if testing.Short() {
		return short
	}
	return full
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

// tryWrite blocks: with the O_NONBLOCK of package os, lowering a limit on 7.3 kills nothing.
func tryWrite(name, value string) error {
	if !vmtest.InGuest() {
		panic("a write to " + name + " outside a guest")
	}
	fd, err := syscall.Open(name, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer syscall.Close(fd)
	for {
		if _, err = syscall.Write(fd, []byte(value)); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func write(t *testing.T, name, value string) {
	t.Helper()
	require.NoError(t, tryWrite(name, value), name)
}

func shell(t *testing.T, script string) {
	t.Helper()
	require.True(t, vmtest.InGuest())
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// cgroup is one path in every hierarchy of a guest.
type cgroup struct {
	machine vmtest.Machine
	path    string
}

// newCgroup makes the cgroup and its ancestors, with every controller on.
func newCgroup(t *testing.T, machine vmtest.Machine, cgroupPath string) cgroup {
	t.Helper()
	require.True(t, vmtest.InGuest())
	c := cgroup{machine, cgroupPath}
	if parent := path.Dir(cgroupPath); parent != "/" {
		if above := newCgroup(t, machine, parent); machine.Cgroups == vmtest.V2 {
			write(t, above.file("cgroup.subtree_control"), "+cpu +memory +io +pids")
		}
	}
	for _, dir := range c.dirs() {
		require.NoError(t, os.MkdirAll(dir, 0o755))
	}
	return c
}

// dirs has the memory hierarchy's first.
func (c cgroup) dirs() (dirs []string) {
	for _, hierarchy := range map[vmtest.Cgroups][]string{
		vmtest.V2:     {""},
		vmtest.Hybrid: {"/memory", "/cpuacct", "/blkio", "/pids", "/unified"},
		vmtest.V1:     {"/memory", "/cpuacct", "/blkio", "/pids"},
	}[c.machine.Cgroups] {
		dirs = append(dirs, "/sys/fs/cgroup"+hierarchy+c.path)
	}
	return dirs
}

// file looks in the hierarchy of the file's controller.
func (c cgroup) file(name string) string {
	controller, suffix, _ := strings.Cut(name, ".")
	switch {
	case c.machine.Cgroups == vmtest.V2:
		controller = ""
	case suffix == "pressure":
		controller = "unified"
	}
	return path.Join("/sys/fs/cgroup", controller, c.path, name)
}

// either picks a file's name for the guest's layout.
func (c cgroup) either(v2, v1 string) string {
	if c.machine.Cgroups == vmtest.V2 {
		return c.file(v2)
	}
	return c.file(v1)
}

func (c cgroup) limit(t *testing.T, sizeMiB int) cgroup {
	t.Helper()
	write(t, c.either("memory.max", "memory.limit_in_bytes"), strconv.Itoa(sizeMiB*mib))
	return c
}

func (c cgroup) usage(t *testing.T) int {
	return int(number(t, c.either("memory.current", "memory.usage_in_bytes"), ""))
}

// quota limits the cgroup to a percentage of one CPU.
func (c cgroup) quota(t *testing.T, percent int) cgroup {
	t.Helper()
	write(t, c.either("cpu.max", "cpu.cfs_quota_us"), strconv.Itoa(percent*1000))
	return c
}

func (c cgroup) remove(t *testing.T) {
	t.Helper()
	for _, dir := range c.dirs() {
		harness.Await(t, "the removal of "+dir, func() bool { return syscall.Rmdir(dir) == nil })
	}
}

// joinSteps are the hog's steps to enter the cgroup.
func (c cgroup) joinSteps() (steps []string) {
	for _, dir := range c.dirs() {
		steps = append(steps, "join="+dir+"/cgroup.procs")
	}
	return steps
}

// command runs testdata/hog.c in the cgroup.
func (c cgroup) command(t *testing.T, steps ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "/bin/hog", append(c.joinSteps(), steps...)...)
}

func (c cgroup) start(t *testing.T, steps ...string) *hog {
	t.Helper()
	return startHog(t, c.command(t, steps...))
}

// kill causes one OOM kill, and returns the victim's pid.
func (c cgroup) kill(t *testing.T, steps ...string) string {
	t.Helper()
	victim := c.start(t, append(steps, "grow")...)
	victim.awaitKill(t)
	return victim.pid()
}

// hog is a running testdata/hog.c.
type hog struct {
	*exec.Cmd
	// Wait hides that of the Cmd, which hangs if a goroutine and the cleanup both call it.
	Wait   func() error
	input  io.WriteCloser
	output *bufio.Reader
}

func startHog(t *testing.T, command *exec.Cmd) *hog {
	t.Helper()
	h := &hog{Cmd: command, Wait: sync.OnceValue(command.Wait)}
	var err error
	if command.Stdin == nil {
		h.input, err = command.StdinPipe()
		require.NoError(t, err)
	}
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	h.output = bufio.NewReader(output)
	if command.Stderr == nil {
		command.Stderr = os.Stderr
	}
	require.NoError(t, command.Start())
	t.Cleanup(h.stop)
	return h
}

func (h *hog) pid() string {
	return strconv.Itoa(h.Process.Pid)
}

// line waits for the next id that the hog prints.
func (h *hog) line(t *testing.T) string {
	t.Helper()
	line, err := h.output.ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

func (h *hog) ready(t *testing.T) *hog {
	t.Helper()
	h.line(t)
	return h
}

func (h *hog) stop() {
	_ = h.Process.Kill()
	_ = h.Wait()
}

// resume ends a wait step.
func (h *hog) resume(t *testing.T) {
	t.Helper()
	_, err := h.input.Write([]byte{0})
	require.NoError(t, err)
}

func (h *hog) status() syscall.WaitStatus {
	_ = h.Wait()
	return h.ProcessState.Sys().(syscall.WaitStatus)
}

// awaitKill takes the truth from the wait status: the kernel's counters can be wrong.
func (h *hog) awaitKill(t *testing.T) {
	t.Helper()
	require.Equal(t, syscall.SIGKILL, h.status().Signal())
}

// assertAttributes compares several attributes of a record or its resource; "" means absent.
func assertAttributes(t *testing.T, record harness.Record, keysAndValues ...string) {
	t.Helper()
	for i := 0; i < len(keysAndValues); i += 2 {
		assert.Equal(t, keysAndValues[i+1], record.Get(keysAndValues[i]), "%s of: %s", keysAndValues[i], record.Body().Str())
	}
}
