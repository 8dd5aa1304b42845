//go:build linux

package receiver

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.uber.org/zap"

	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// metricsReceiver scrapes on a schedule. It does without scraperhelper, which
// cannot interrupt a scrape or a blocked consumer at shutdown, and does not say
// whether a batch was taken, which the ends of series depend on.
type metricsReceiver struct {
	shared *instance
	next   consumer.Metrics
	loop   *worker
	// scraping is held during a scrape, and not while its batch is sent.
	scraping sync.Mutex
}

func (r *metricsReceiver) Start(ctx context.Context, collector component.Host) error {
	if err := r.shared.start(ctx, collector); err != nil {
		return err
	}
	r.loop = startWorker(r.run)
	return nil
}

func (r *metricsReceiver) Shutdown(ctx context.Context) error {
	r.shared.stop(ctx)
	if r.loop != nil && !r.loop.stop(ctx) {
		return errors.New("a scrape, or the pipeline that it feeds, did not end")
	}
	if watch := r.shared.processes; watch != nil && r.loop == nil {
		watch.closeIterator()
	}
	return nil
}

func (r *metricsReceiver) run(ctx context.Context) {
	scraper := newScraper(r.shared)
	// What the kernel holds for the scraper is given back even if the pipeline never returns.
	released := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(released)
		r.scraping.Lock()
		defer r.scraping.Unlock()
		scraper.close(context.WithoutCancel(ctx))
		r.shared.processes.closeIterator()
	})
	ticker := time.NewTicker(r.shared.config.CollectionInterval)
	defer ticker.Stop()
	for refusing := false; ctx.Err() == nil; {
		err := r.scrapeAndSend(ctx, scraper)
		if err != nil && !refusing && ctx.Err() == nil {
			r.shared.settings.Logger.Warn("The pipeline refuses metrics; scrapes go on", zap.Error(err))
		}
		refusing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	<-released // not deferred: a panic would wait here in silence
}

func (r *metricsReceiver) scrapeAndSend(ctx context.Context, scraper *scraper) error {
	metrics, err := r.scrape(ctx, scraper)
	if err != nil {
		return err
	}
	if points := metrics.DataPointCount(); points > 0 {
		ctx = r.shared.obsReport.StartMetricsOp(ctx)
		err = r.next.ConsumeMetrics(ctx, metrics)
		r.shared.obsReport.EndMetricsOp(ctx, metadata.Type.String(), points, err)
	}
	scraper.settle(err == nil)
	return err
}

func (r *metricsReceiver) scrape(ctx context.Context, scraper *scraper) (metrics pmetric.Metrics, err error) {
	r.scraping.Lock()
	defer r.scraping.Unlock()
	if ctx.Err() == nil {
		metrics = scraper.scrape(ctx, time.Now())
	}
	// A scrape that was cut short would end series that are still there.
	return metrics, ctx.Err()
}
