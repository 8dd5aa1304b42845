//go:build linux

package probe

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// ring is a ring buffer whose reads never wait. The library would wait in a system call,
// beside which Go's monitor thread wakes some fifty times, and return up to a millisecond
// before a deadline. Waiting in Go's poller avoids both.
type ring struct {
	*ringbuf.Reader
	polled *os.File
}

func openRing(events *ebpf.Map) (*ring, error) {
	if err := unix.SetNonblock(events.FD(), true); err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(events.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	r := &ring{polled: os.NewFile(uintptr(fd), "ring buffer")}
	// This fails unless the poller has taken the file.
	if err = r.polled.SetReadDeadline(time.Time{}); err == nil {
		r.Reader, err = ringbuf.NewReader(events)
	}
	if err != nil {
		_ = r.polled.Close()
		return nil, err
	}
	r.SetDeadline(time.Now())
	return r, nil
}

// wait returns when there is something to read, at the deadline, or when ctx ends.
func (r *ring) wait(ctx context.Context, deadline time.Time) error {
	conn, err := r.polled.SyscallConn()
	if err != nil {
		return err
	}
	if err := r.polled.SetReadDeadline(deadline); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = r.polled.SetReadDeadline(time.Now()) })()
	if err := conn.Read(func(uintptr) bool { return r.AvailableBytes() > 0 }); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

func (r *ring) close() {
	_ = r.polled.Close()
	_ = r.Close()
}
