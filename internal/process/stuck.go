//go:build linux

package process

import (
	"time"

	"github.com/kernelwatch/kernelwatch/internal/aside"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
)

// defaultPatience is far more than an exec takes, even in a throttled cgroup.
const defaultPatience = time.Second

var errTooManyStuck = health.Errorf(health.Timeout, "%d processes do not answer in /proc, as in the middle of an exec, so no more are asked", aside.MaxHung)

// unlessStuck is for what the kernel holds back until a process's exec has ended: its io,
// and on newer kernels its stat and exe. Since read may outlast the call, it must not use t.
func unlessStuck[T any](t *Table, pid int, read func(*kernelfile.Reader) (T, error)) (T, error) {
	var result struct {
		value T
		err   error
	}
	reader := t.reader
	if t.relay.Call(pid, func() { result.value, result.err = read(reader) }) {
		return result.value, result.err
	}
	t.reader = new(kernelfile.Reader) // the old one's buffer may still be written to
	var none T
	if t.relay.IsFull() {
		return none, errTooManyStuck
	}
	return none, health.Errorf(health.Timeout, "process %d does not answer in /proc, as in the middle of an exec", pid)
}

func parseUnlessStuck[T any](t *Table, pid int, dir kernelfile.Dir, name string, parse func([]byte) (T, error)) (T, error) {
	return unlessStuck(t, pid, func(reader *kernelfile.Reader) (T, error) { return kernelfile.Parse(reader, dir, name, parse) })
}
