//go:build linux

package watch

import (
	"context"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// spanBackend keeps the position for a backend that recovers nothing. It leaves the place in the
// log alone, and notes by the kernel's count which kills this run has passed on. A later run that
// recovers then takes the others from the log, and does not repeat these under the log's ids.
type spanBackend struct {
	backend
	host    *host.Host
	reached func(kernellog.Position)
	stored  kernellog.Position
	span    kernellog.Span
}

// withSpan comes right after the backend has been opened.
func withSpan(opened backend, h *host.Host, stored optional.Value[kernellog.Position], reached func(kernellog.Position)) (*spanBackend, error) {
	count, err := h.ReadOOMKills()
	if err != nil {
		return nil, err
	}
	b := &spanBackend{backend: opened, host: h, reached: reached, stored: stored.OrZero().InBoot(h.BootID)}
	if stored.Present() { // a first start passes over all that came before it
		b.span.From = count
	}
	b.reach(count)
	return b, nil
}

func (b *spanBackend) poll(ctx context.Context) error {
	if err := b.backend.poll(ctx); err != nil {
		return err
	}
	count, err := b.host.ReadOOMKills()
	if err != nil || count == b.span.To {
		return err
	}
	// The count may have kills that came after the poll.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	if err = b.backend.poll(ended); err == nil {
		b.reach(count)
	}
	return err
}

func (b *spanBackend) finish(ctx context.Context) error {
	count, countErr := b.host.ReadOOMKills()
	if err := b.backend.finish(ctx); err != nil {
		return err
	}
	if countErr == nil && count != b.span.To {
		b.reach(count)
	}
	return countErr
}

func (b *spanBackend) reach(count uint64) {
	b.span.To = count
	b.reached(b.stored.With(b.span))
}
