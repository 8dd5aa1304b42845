//go:build linux

package stall

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/kernelwatch/kernelwatch/internal/contention"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/psi"
)

func TestOtherStallsAreObservedWhileTheHooksLoad(t *testing.T) {
	m, release := simulate(t).Monitor, make(chan struct{})
	var notices []error
	m.noticed, m.options.Noticed = make(map[notice]bool), func(_ *Trigger, err error) { notices = append(notices, err) }
	n := &inspector{Monitor: m, traces: rate.NewLimiter(rate.Inf, traceBurst), load: func(bool, bool) (*contention.Tracer, error) {
		<-release
		return nil, health.Errorf(health.Denied, "no BPF")
	}}
	cpu := psi.Selection{psi.CPU: true}

	n.begin(psi.Selection{psi.Memory: true, psi.CPU: true}, cpu, true)
	require.NotNil(t, n.before)
	assert.Contains(t, n.before.checkpoints, psi.Memory)
	assert.NotContains(t, n.before.checkpoints, psi.CPU, "it waits for its trace")
	assert.Nil(t, n.loaded(), "an observation is under way")
	n.finish()

	close(release)
	<-n.loaded()
	n.begin(psi.Selection{}, psi.Selection{}, false)
	assert.Equal(t, cpu, n.finish().traced)
	assert.Len(t, notices, 1)

	n.begin(psi.Selection{}, cpu, true)
	assert.Equal(t, cpu, n.traced, "the hooks are not tried again")
	assert.Nil(t, n.loading)
}
