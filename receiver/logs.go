//go:build linux

package receiver

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.uber.org/zap"

	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

const (
	// maxBatch keeps a batch of the largest records under gRPC's usual 4 MiB.
	maxBatch = 64
	// A refused batch is sent again after a wait that doubles between these.
	minResend, maxResend = 50 * time.Millisecond, time.Second
	// drainPatience is how long shutdown goes on sending what is queued.
	drainPatience = 5 * time.Second
)

// logsReceiver sends each event at once. memory_limiter refuses logs just when
// kills happen, and trying again is the receiver's job.
type logsReceiver struct {
	shared *instance
	next   consumer.Logs
	sender *worker
}

func (r *logsReceiver) Start(ctx context.Context, collector component.Host) error {
	if err := r.shared.start(ctx, collector); err != nil {
		return err
	}
	r.sender = startWorker(r.run)
	return nil
}

func (r *logsReceiver) Shutdown(ctx context.Context) error {
	shared := r.shared
	shared.stop(ctx)
	shared.queue.close()
	if sender := r.sender; sender != nil {
		sender.wait(ctx, drainPatience)
		stopped := sender.stop(context.WithoutCancel(ctx))
		shared.telemetry.lost(shared.queue.waiting()...)
		if !stopped {
			return errors.New("the logs pipeline is blocked")
		}
	}
	if shared.oom != nil {
		shared.oom.store.close(ctx)
	}
	return nil
}

func (r *logsReceiver) run(ctx context.Context) {
	queue, builder := r.shared.queue, newEventBuilder(r.shared)
	var wait time.Duration
	for items := queue.peek(ctx, maxBatch); len(items) > 0; items = queue.peek(ctx, maxBatch) {
		err := r.send(ctx, builder, items)
		if consumererror.IsPermanent(err) {
			r.shared.settings.Logger.Error("The pipeline rejected records for good", zap.Error(err))
			r.shared.telemetry.lost(items...)
		} else if err != nil {
			if wait == 0 {
				r.shared.settings.Logger.Warn("The pipeline refuses records; they are kept and sent again", zap.Error(err))
			}
			wait = min(max(2*wait, minResend), maxResend)
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
			continue
		}
		wait = 0
		r.storePosition(ctx, items)
		queue.pop()
	}
}

// send builds the records anew each time, since a consumer may change what it refuses.
func (r *logsReceiver) send(ctx context.Context, builder *eventBuilder, items []queued) error {
	logs := builder.build(items)
	count := logs.LogRecordCount()
	if count == 0 {
		return nil
	}
	ctx = r.shared.obsReport.StartLogsOp(ctx)
	err := r.next.ConsumeLogs(ctx, logs)
	r.shared.obsReport.EndLogsOp(ctx, metadata.Type.String(), count, err)
	return err
}

func (r *logsReceiver) storePosition(ctx context.Context, delivered []queued) {
	for _, item := range slices.Backward(delivered) {
		if item.position != nil {
			r.shared.oom.store.save(ctx, *item.position)
			return
		}
	}
}
