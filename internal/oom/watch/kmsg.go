//go:build linux

package watch

import (
	"context"

	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/kmsg"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// kmsgBackend follows the kernel log: as a backend, or beside BPF.
type kmsgBackend struct {
	log     *kmsg.Log
	options *Options
	// recovered are the kills from before the start, until they are passed on.
	recovered []oom.Kill

	bootID  string
	reached optional.Value[uint64]
}

func openKmsg(h *host.Host, options *Options) (*kmsgBackend, error) {
	var from optional.Value[uint64]
	stored := options.Stored.OrZero().InBoot(h.BootID)
	if options.Stored.Present() {
		from = optional.Of(stored.NextSequence)
	}
	log, recovered, err := kmsg.Open(h, from, stored.Passed, options.Health)
	if err != nil {
		return nil, err
	}
	for i := range recovered {
		recovered[i].Recovered = true
	}
	return &kmsgBackend{log: log, options: options, recovered: recovered, bootID: h.BootID}, nil
}

func (b *kmsgBackend) poll(ctx context.Context) error {
	b.pass(b.takeRecovered())
	kills, err := b.log.Kills(ctx)
	b.pass(kills)
	return err
}

func (b *kmsgBackend) finish(ctx context.Context) error {
	defer b.log.Close()
	kills, err := b.log.Kills(ctx)
	b.pass(append(b.takeRecovered(), kills...))
	return err
}

func (b *kmsgBackend) takeRecovered() []oom.Kill {
	recovered := b.recovered
	b.recovered = nil
	return recovered
}

// pass passes on kills, which must be all that is left of what has been read, and then the position.
func (b *kmsgBackend) pass(kills []oom.Kill) {
	for _, kill := range kills {
		b.options.Killed(kill)
	}
	if position := optional.Of(b.log.Position()); b.options.Reached != nil && position != b.reached {
		b.reached = position
		b.options.Reached(kernellog.Position{BootID: b.bootID, NextSequence: b.log.Position()})
	}
}
