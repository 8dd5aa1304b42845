//go:build linux

package receiver

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// record records a point, unless its value is absent.
func record[N int64 | uint64](point func(pcommon.Timestamp, int64), now pcommon.Timestamp, value optional.Value[N]) {
	if number, ok := value.Get(); ok {
		point(now, int64(number))
	}
}

// recordWith is record for a metric with one attribute.
func recordWith[A any](point func(pcommon.Timestamp, int64, A), now pcommon.Timestamp, value optional.Value[uint64], attribute A) {
	if number, ok := value.Get(); ok {
		point(now, int64(number), attribute)
	}
}

// emit ends the points recorded so far as those of resource, counted from since. It empties resource.
func emit(builder *metadata.MetricsBuilder, resource pcommon.Resource, since time.Time) {
	builder.EmitForResource(metadata.WithMovedResource(resource), metadata.WithStartTimeOverride(timestamp(since)))
}

// oneIf is the value of a status metric.
func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

func timestamp(t time.Time) pcommon.Timestamp {
	return pcommon.NewTimestampFromTime(t)
}

func microsToSeconds(micros uint64) float64 {
	return float64(micros) / 1e6
}
