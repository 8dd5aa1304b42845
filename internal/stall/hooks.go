//go:build linux

package stall

import (
	"fmt"

	"github.com/kernelwatch/kernelwatch/internal/contention"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

// loading is the hooks for the next trace. They load in a goroutine of their own, because on a
// starved host that takes so long that another stall could begin, and end in a kill, unseen.
type loading struct {
	resources psi.Selection
	// done is closed once tracer and err are set.
	done   chan struct{}
	tracer *contention.Tracer
	err    error
}

// attach returns the resources that are traced from now on. Without BPF, the counters stand in for the hooks.
func (n *inspector) attach(wanted psi.Selection, isNew bool) (traced psi.Selection) {
	if n.loading != nil {
		select {
		case <-n.loading.done:
			return n.attachLoaded()
		default:
			return traced
		}
	}
	if wanted == (psi.Selection{}) || !isNew && n.traces.Tokens() < traceBurst/2+1 || !n.traces.Allow() {
		return traced
	}
	if n.refused {
		return wanted
	}
	l := &loading{resources: wanted, done: make(chan struct{})}
	n.loading = l
	go func() {
		defer close(l.done)
		l.tracer, l.err = n.load(wanted[psi.CPU], wanted[psi.IO])
	}()
	return traced
}

func (n *inspector) attachLoaded() psi.Selection {
	l, err := n.loading, n.loading.err
	if err == nil {
		err = l.tracer.Start()
	}
	if err == nil {
		n.loading, n.tracer = nil, l.tracer
		return l.resources
	}
	n.unload()
	reason := health.ReasonOf(err)
	n.refused = reason == health.Denied || reason == health.Unsupported
	n.notice(notice{reason: reason}, fmt.Errorf("culprits of stalls come from counters alone, and may be missing: %w", err))
	return l.resources
}

func (n *inspector) isLoading(resource psi.Resource) bool {
	return n.loading != nil && n.loading.resources[resource]
}

// loaded returns a channel that is closed once a trace can begin, or nil.
func (n *inspector) loaded() <-chan struct{} {
	if n.loading == nil || n.before != nil {
		return nil
	}
	return n.loading.done
}

// unload waits for any hooks that are being loaded, and discards them.
func (n *inspector) unload() {
	if l := n.loading; l != nil {
		if <-l.done; l.tracer != nil {
			_, _ = l.tracer.Stop() // it has seen nothing
		}
	}
	n.loading = nil
}
