//go:build linux

package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/probe"
)

// bpfBackend runs the probe and, to keep a position, follows the kernel log
// beside it. The kernel logs a kill only after the probe has seen it, so once
// the probe is drained, every kill in what was read of the log has been passed on.
type bpfBackend struct {
	probe *probe.Probe
	// follower is nil unless a position is kept.
	follower  *kmsgBackend
	shortfall error
}

func openBPF(h *host.Host, options *Options, sink Sink) (*bpfBackend, error) {
	attached, err := probe.Attach(h, options.Probe, sink)
	if err != nil {
		return nil, err
	}
	b := &bpfBackend{probe: attached}
	// The log is read after attaching, so that the two overlap rather than leave a gap.
	if options.KeepPosition {
		if b.follower, err = openKmsg(h, options, sink); err != nil {
			err = fmt.Errorf("oom.storage cannot recover kills: %w", err)
		}
	}
	b.shortfall = cmp.Or(err, attached.Problem())
	return b, nil
}

func (b *bpfBackend) poll(ctx context.Context) error {
	if b.follower == nil {
		return b.probe.Poll(ctx)
	}
	err := errors.Join(b.follower.log.Skip(), b.passUnseen(nil))
	return errors.Join(err, b.probe.Poll(ctx))
}

func (b *bpfBackend) finish(ctx context.Context) error {
	defer b.probe.Close()
	if b.follower == nil {
		return b.probe.Detach()
	}
	defer b.follower.log.Close()
	stopErr := errors.Join(b.follower.log.Skip(), b.probe.Detach())
	// The last position must lie behind the probe's last kills, or they would be
	// recovered again, so any since detaching are taken from the log.
	logged, err := b.follower.log.Kills(ctx)
	return errors.Join(stopErr, err, b.passUnseen(logged))
}

// passUnseen passes on the probe's kills, those from the log that it did not
// see, and then the position.
func (b *bpfBackend) passUnseen(logged []oom.Kill) error {
	if err := b.probe.Drain(); err != nil {
		return err
	}
	b.follower.pass(slices.DeleteFunc(append(b.follower.takeRecovered(), logged...), func(kill oom.Kill) bool {
		victim, _ := kill.Victim.Get()
		return b.probe.Reported(victim.TID)
	}))
	return nil
}
