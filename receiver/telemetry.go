//go:build linux

package receiver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"

	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// sourceName is a source's key in the configuration.
type sourceName = metadata.AttributeSource

// telemetry is the receiver's account of itself. It is safe for concurrent use.
type telemetry struct {
	instruments *metadata.TelemetryBuilder
	logger      *zap.Logger

	mu     sync.Mutex
	warned map[droppedItem]bool
}

type droppedItem struct {
	source sourceName
	item   string
}

func newTelemetry(settings component.TelemetrySettings) (*telemetry, error) {
	instruments, err := metadata.NewTelemetryBuilder(settings)
	if err != nil {
		return nil, err
	}
	return &telemetry{instruments: instruments, logger: settings.Logger, warned: make(map[droppedItem]bool)}, nil
}

func (t *telemetry) scraped(ctx context.Context, source sourceName, took time.Duration) {
	t.instruments.KernelwatchScrapeDuration.Record(ctx, took.Seconds(), metric.WithAttributes(attribute.Stringer("source", source)))
}

// dropped counts what was left out, and logs the first time for each source and item.
func (t *telemetry) dropped(source sourceName, item string, count int) {
	if count == 0 {
		return
	}
	t.instruments.KernelwatchDropped.Add(context.Background(), int64(count),
		metric.WithAttributes(attribute.Stringer("source", source), attribute.String("item", item)))
	t.mu.Lock()
	defer t.mu.Unlock()
	if key := (droppedItem{source, item}); !t.warned[key] {
		t.warned[key] = true
		t.logger.Warn(fmt.Sprintf("Source %s dropped %s (%d). This is logged once; otelcol_kernelwatch_dropped keeps the count", source, item, count))
	}
}

// lost counts records for which the queue had no room, or that the pipeline would not take.
func (t *telemetry) lost(items ...queued) {
	bySource := make(map[sourceName]int)
	for _, item := range items {
		if item.position == nil {
			bySource[item.source]++
		}
	}
	for source, count := range bySource {
		t.dropped(source, "records", count)
	}
}
