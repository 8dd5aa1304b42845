//go:build linux

package receiver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host/hosttest"
)

func TestHungFrequenciesEndWithTheDeadlineOrTheContext(t *testing.T) {
	v := viewOn(t, hosttest.New(t).Open(t))
	for _, shutdownAfter := range []time.Duration{time.Hour, time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			source := newHostSource(v.shared, v).(*hostSource)
			source.readFrequencies = func([]int) []uint64 {
				<-t.Context().Done()
				return nil
			}
			ctx, cancel := context.WithTimeout(t.Context(), shutdownAfter)
			defer cancel()
			began := time.Now()
			_, status := source.scrape(ctx, v)
			assert.Equal(t, min(shutdownAfter, frequencyDeadline), time.Since(began))
			assert.Equal(t, health.Timeout, health.ReasonOf(status.Problem))
		})
	}
}
