//go:build linux

package process

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/text"
)

func TestWorkerHasOneNameOnEveryQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		comm := rapid.StringMatching(`kworker/u?\d{1,4}:\d{1,4}H?`).Draw(t, "comm")
		shown := comm + rapid.StringMatching(`([-+].*)?`).Draw(t, "queue")
		assert.Equal(t, bpf.Name([]byte(comm)[:min(len(comm), maxNameBytes)]), nameOf([]byte(shown), true))
	})
}

func FuzzNameOf(f *testing.F) {
	for _, seed := range []string{"kworker/u8:1-events_unbound", "kworker/0:1H+kblockd", "pool_workqueue_release", "fourteen bytes\u00e9", "a\n\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, comm []byte) {
		assert.Equal(t, text.Clean(string(comm)), nameOf(comm, false), "a program cannot pass for a worker")
		kept := comm[:min(len(comm), maxNameBytes)]
		name, want := nameOf(comm, true), text.Clean(string(kept))
		if strings.HasPrefix(want, "kworker/") {
			assert.True(t, strings.HasPrefix(want, name) && strings.HasPrefix(name, "kworker/"), "%q", name)
		} else {
			assert.Equal(t, want, name)
		}
	})
}
