//go:build linux

package oomsource

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/kernelwatch/kernelwatch/internal/eventid"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/identity"
	"github.com/kernelwatch/kernelwatch/internal/kubelet"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/eviction"
	"github.com/kernelwatch/kernelwatch/internal/oom/explain"
	"github.com/kernelwatch/kernelwatch/internal/oom/forecast"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/text"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
	"github.com/kernelwatch/kernelwatch/receiver/internal/pipeline"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source"
)

// maxUnexplained is more than the warnings that come at once.
const maxUnexplained = 64

// warnings turns the history's samples into warnings and their metrics.
type warnings struct {
	env    *source.Env
	warner *forecast.Warner
	growth *growth
	// limitOf gives the kubelet's threshold for a domain.
	limitOf func(path string) (eviction.Limit, bool)
	// unexplained lets the sampler go on while the processes are read. It is nil unless warnings are recorded.
	unexplained chan unexplained
	// given tells keepPast to save, once a warning's record is stored or delivered.
	given chan struct{}
}

type unexplained struct {
	oom.Warning
	domain history.Domain
}

// newWarnings returns nil if nothing needs the forecast, and for a copied tree, which never changes.
func newWarnings(env *source.Env, g *growth) *warnings {
	m := &env.Config.Metrics
	records := env.ExplainsWarnings()
	if !env.Host.Live || !records && g.sampler == nil && (!env.HasMetrics || !m.CgroupMemoryTimeToLimit.Enabled && !m.SystemMemoryLinuxTimeToLimit.Enabled) {
		return nil
	}
	w := &warnings{env: env, growth: g, given: make(chan struct{}, 1)}
	dropped := func() {}
	if records {
		w.unexplained = make(chan unexplained, maxUnexplained)
		dropped = func() { env.Health.Dropped(oom.LostWarnings, 1) }
	}
	w.warner = forecast.NewWarner(func(s forecast.Sample) string { return eventid.New(env.Host.BootID, "warning "+s.Path, uint64(s.At)) }, dropped)
	return w
}

func (w *warnings) sampled(d history.Domain, s history.Sample) {
	// The usage is no substitute, since page cache fills every limit.
	if !s.Unreclaimable.Present() {
		return
	}
	capacity, signal := d.Capacity(&s), oom.Signal{}
	// The kubelet does not count kernel memory or swap, so the kernel can still be the first to act.
	if limit, known := w.limitOf(d.Path); known && limit.Unreclaimable+s.Swapped.OrZero() < capacity {
		capacity, signal = limit.Unreclaimable+s.Swapped.OrZero(), oom.Signal{Name: limit.Signal, Threshold: limit.Threshold, Available: limit.Available()}
	}
	due, warn := w.warner.Observe(forecast.Sample{Path: d.Path, ID: d.ID, At: s.At, Demand: s.Demand(), Capacity: capacity})
	if risk := w.warner.Risk(d.Path); risk > 0 {
		w.growth.sampler.Follow(d.Path, time.Now().Add(risk))
	}
	if !warn || w.unexplained == nil {
		return
	}
	warning := oom.Warning{
		Warning: due, RecordID: eventid.New(w.env.Host.BootID, "warning record "+d.Path, uint64(s.At)), Time: time.Now(), Signal: signal,
		FillsSwap: signal.Name == "" && capacity-d.Limit() > d.Limit()/20, Domain: oom.Domain{Path: d.Path, Limit: optional.Of(d.Limit()), IsHigh: d.Max != optional.Of(d.Limit())},
	}
	select {
	case w.unexplained <- unexplained{warning, d}:
	default:
		w.env.Health.Dropped(oom.LostWarnings, 1)
	}
}

func (w *warnings) ended(d history.Domain) {
	w.warner.End(d.Path)
}

func (w *warnings) areRecorded() bool {
	return w != nil && w.unexplained != nil
}

// finish comes after the last sample.
func (w *warnings) finish() {
	if w.areRecorded() {
		close(w.unexplained)
	}
}

// record explains and sends the warnings until finish. Those that come after ctx has ended are sent as they are.
func (w *warnings) record(ctx context.Context, identify func(cgroup string) *identity.Identity) {
	explainer := explain.New(w.env.History, w.env.Config.OOM.Window)
	for next := range w.unexplained {
		if ctx.Err() == nil {
			next.Domain, next.Explanation = explainer.Now(next.domain, next.Over, explain.WarningReadTimeout)
		}
		growth := w.growth.ofWarning(&next.Warning)
		w.env.Profiles.Push(warningProfiles(&next.Warning, growth))
		w.env.Send(pipeline.Event{Cgroup: next.Path, Record: func(of *identity.Identity) plog.LogRecord {
			next.Explanation.Growth = growth()
			next.Explanation.NameWorkloads(&next.Domain, identify)
			return warningRecord(&next.Warning, of)
		}})
		if w.env.HasLogs() {
			w.env.Events.WhenSafe(pastKey, w.noteGiven)
		}
	}
}

func (w *warnings) noteGiven(context.Context) error {
	select {
	case w.given <- struct{}{}:
	default:
	}
	return nil
}

// foretold returns the id of the warning that announced a kill, or "".
func (w *warnings) foretold(kill *oom.Kill) string {
	switch {
	case kill.Recovered:
		return ""
	case kill.Scope == oom.HostScope || kill.Domain.Path != "":
		return w.warner.KilledIn(kill.Domain.Path, sinceBoot(kill.Time))
	default:
		return w.warner.KilledBelow(kill.Cgroup, sinceBoot(kill.Time))
	}
}

// evicted starts the forecast anew, and gives the eviction the id of the warning that announced it.
func (w *warnings) evicted(e *oom.Eviction) {
	var domain string
	if e.Signal.Name == kubelet.PodsMemory {
		domain = w.env.Kubelet.PodsCgroup()
	}
	e.WarningID = cmp.Or(e.WarningID, w.warner.KilledIn(domain, sinceBoot(e.Time)))
}

func sinceBoot(t time.Time) time.Duration {
	return host.BootClock.Now() - time.Since(t)
}

// timeLeft returns a point for each warning that stands.
func (w *warnings) timeLeft(builder *metadata.MetricsBuilder, scrape *source.Scrape) pmetric.Metrics {
	for _, standing := range w.warner.Standing() {
		switch {
		case standing.Path == "":
			builder.RecordSystemMemoryLinuxTimeToLimitDataPoint(scrape.Timestamp, standing.TimeLeft.Seconds())
		case scrape.Ready(standing.Path):
			builder.RecordCgroupMemoryTimeToLimitDataPoint(scrape.Timestamp, standing.TimeLeft.Seconds())
		default:
			continue
		}
		source.Emit(builder, scrape.Resources.OfCgroup(standing.Path), w.env.Host.BootTime)
	}
	return builder.Emit()
}

// warningRecord takes the identity of the domain.
func warningRecord(warning *oom.Warning, place *identity.Identity) plog.LogRecord {
	record := source.NewRecord("oom.warning", warning.RecordID, warning.Time, plog.SeverityNumberWarn, warning.Sentence(place))
	attributes := record.Attributes()
	attributes.PutStr("oom.warning.id", warning.ID)
	attributes.PutDouble("oom.warning.time_left", warning.TimeLeft.Seconds())
	attributes.PutStr("oom.scope", string(warning.Scope()))
	source.PutStrIfKnown(attributes, "oom.domain.path", text.Truncate(text.Clean(warning.Path), maxDomainPathBytes))
	putSignal(attributes, &warning.Signal)
	putDomain(attributes, &warning.Domain)
	putExplanation(attributes, &warning.Domain, &warning.Explanation)
	putGrowthState(attributes, &warning.Explanation.Growth)
	putGrowthStacks(record, &warning.Explanation.Growth)
	return record
}
