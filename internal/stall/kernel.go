//go:build linux

package stall

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelwatch/kernelwatch/internal/health"
)

// kernelTriggers holds the triggers that the kernel has taken. Polling one
// consumes its event, so they stay out of Go's own poller. It uses epoll, which
// the kernel made safe against the removal of a cgroup before it did poll.
type kernelTriggers struct {
	epoll, wakeUp int
	lastKey       int32
	// While waiting, events belongs to poll, which sends their number on woken.
	waiting bool
	events  [64]unix.EpollEvent
	resume  chan struct{}
	woken   chan int
}

// registration is a trigger that the kernel holds. Its events have key in place of a
// descriptor, whose number may be another trigger's by the time that they are handled.
type registration struct {
	fd  int
	key int32
}

func newKernelTriggers() (*kernelTriggers, error) {
	k := &kernelTriggers{epoll: -1, wakeUp: -1, resume: make(chan struct{}, 1), woken: make(chan int, 1)}
	var err error
	if k.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err == nil {
		k.wakeUp, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	}
	if err == nil {
		_, err = k.follow(k.wakeUp, unix.EPOLLIN)
	}
	if err != nil {
		k.closeDescriptors()
		return nil, fmt.Errorf("set up epoll: %w", err)
	}
	go k.poll()
	return k, nil
}

func (k *kernelTriggers) follow(fd int, events uint32) (registration, error) {
	k.lastKey++
	return registration{fd, k.lastKey}, unix.EpollCtl(k.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: k.lastKey})
}

// register makes the receiver's one write.
func (k *kernelTriggers) register(file string, trigger *Trigger) (r registration, err error) {
	fd, err := unix.Open(file, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return r, fmt.Errorf("the pressure file cannot be opened for writing (%w)", err)
	}
	var fs unix.Statfs_t
	if err = unix.Fstatfs(fd, &fs); err == nil && fs.Type != unix.PROC_SUPER_MAGIC && fs.Type != unix.CGROUP2_SUPER_MAGIC {
		err = errors.ErrUnsupported // a write would damage an ordinary file
	}
	if err == nil {
		// The kernel overwrites the last byte.
		_, err = unix.Write(fd, fmt.Appendf(nil, "%s %d %d\x00", trigger.Kind(), trigger.Threshold.Microseconds(), trigger.Window.Microseconds()))
	}
	if err == nil {
		r, err = k.follow(fd, unix.EPOLLPRI)
	}
	if err == nil {
		return r, nil
	}
	_ = unix.Close(fd)
	if errors.Is(err, unix.EINVAL) {
		return registration{}, health.Errorf(health.Unsupported, "the kernel takes windows up to 10s, and without CAP_SYS_RESOURCE only multiples of 2s")
	}
	return registration{}, fmt.Errorf("the kernel refuses it (%w)", err)
}

// unregister takes it out of the set first: a child that is being forked may still hold the file.
func (k *kernelTriggers) unregister(r registration) {
	_ = unix.EpollCtl(k.epoll, unix.EPOLL_CTL_DEL, r.fd, nil)
	_ = unix.Close(r.fd)
}

// poll makes one system call outlast many waits: beside each new one, Go's monitor thread wakes some fifty times.
func (k *kernelTriggers) poll() {
	defer close(k.woken)
	for range k.resume {
		count, _ := unix.EpollWait(k.epoll, k.events[:], -1)
		k.woken <- max(count, 0)
	}
}

// wait returns the triggers that have fired or broken. It may return early with none, as it does when done is closed.
func (k *kernelTriggers) wait(ctx context.Context, until time.Time, done <-chan struct{}) []unix.EpollEvent {
	if !k.waiting {
		k.waiting = true
		k.resume <- struct{}{}
	}
	// A monitor that is behind with its samples must not pass over events that are ready.
	var due <-chan time.Time
	if len(k.woken) == 0 {
		due = time.After(time.Until(until))
	}
	select {
	case count := <-k.woken:
		k.waiting = false
		return k.events[:count]
	case <-due:
	case <-done:
	case <-ctx.Done():
	}
	return nil
}

func (k *kernelTriggers) close() {
	close(k.resume)
	if k.waiting {
		_, _ = unix.Write(k.wakeUp, binary.NativeEndian.AppendUint64(nil, 1))
		<-k.woken
	}
	<-k.woken // closed once poll has ended
	k.closeDescriptors()
}

func (k *kernelTriggers) closeDescriptors() {
	_ = unix.Close(k.epoll)
	_ = unix.Close(k.wakeUp)
}
