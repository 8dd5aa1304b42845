//go:build linux

// Package oomsource gives the records and metrics of OOM kills, warnings and evictions, and the metrics of reclaim.
package oomsource

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/history"
	"github.com/kernelwatch/kernelwatch/internal/identity"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/oom/explain"
	"github.com/kernelwatch/kernelwatch/internal/oom/probe"
	"github.com/kernelwatch/kernelwatch/internal/oom/watch"
	"github.com/kernelwatch/kernelwatch/internal/reclaim"
	"github.com/kernelwatch/kernelwatch/receiver/internal/config"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
	"github.com/kernelwatch/kernelwatch/receiver/internal/pipeline"
	"github.com/kernelwatch/kernelwatch/receiver/internal/source"
)

type oomSource struct {
	env     *source.Env
	builder *metadata.MetricsBuilder
	filter  cgroup.Filter
	outputs outputs

	counts *oom.KillCounter
	// totals is nil unless the reclaim metrics are wanted, and BPF works.
	totals *reclaim.Totals
	// watcher is nil unless kills are wanted and a backend works, and store unless a position in the kernel log is kept.
	watcher *watch.Watcher
	store   *positionStore
	// explainer is nil unless kills are recorded, by a backend that knows their domain.
	explainer *explain.Explainer
	// warnings is nil unless their records or metrics are wanted.
	warnings *warnings
	growth   *growth
	// sigkills is nil unless process.kill is wanted.
	sigkills *sigkills
	// evictions is nil unless they or warnings are wanted.
	evictions *evictions

	// live and exists are from the last scan of the cgroups that had enough descriptors and memory.
	live   []liveCgroup
	exists map[uint64]bool
}

// New implements source.New.
func New(ctx context.Context, env *source.Env) (_ source.Source, err error) {
	c := &env.Config.OOM
	s := &oomSource{env: env, builder: env.NewMetricsBuilder(), outputs: outputsOf(env)}
	s.sigkills = newSigkills(s)
	wantsKills := s.wantsOOMKills() || s.sigkills != nil && (c.Backend == config.OOMBackendAuto || c.Backend == config.OOMBackendBPF)
	s.growth = newGrowth(env, s.untilEviction)
	s.warnings = newWarnings(env, s.growth)
	s.evictions = newEvictions(s)
	wantsTotals := s.outputs.cgroupReclaim || s.outputs.hostReclaim
	if !wantsKills && !wantsTotals && s.evictions == nil {
		return nil, source.ErrUnused
	}
	env.Uses.Add(source.Uses{Kills: true, CgroupMetrics: s.outputs.cgroupKills || s.outputs.cgroupReclaim})
	s.filter, _ = c.Filter() // it has been validated
	s.restorePast()
	s.counts = oom.NewKillCounter(time.Now(), s.filter.Selects)
	if env.RecordsKills() {
		if s.store, err = openPositionStore(ctx, env); err != nil {
			return nil, err
		}
	}
	if wantsTotals && env.Profiler != nil {
		s.totals, env.UsesProfiler = env.Profiler.Totals(), true
	}
	if wantsKills {
		err = s.openWatcher()
	} else if !wantsTotals {
		env.Health.Report(health.Working("procfs", nil))
	} else if err = env.ProfilerErr; err == nil {
		env.Health.Report(health.Working(string(oom.BPF), nil))
	}
	if err == nil {
		return s, nil
	}
	if c.Backend == config.OOMBackendBPF || c.Backend != config.OOMBackendAuto && wantsKills {
		s.Close(ctx)
		return nil, fmt.Errorf("oom.backend is %s, which cannot work: %w. With auto, the best backend that works is used", c.Backend, err)
	}
	env.Health.Report(health.Down(err))
	return s, nil
}

func (s *oomSource) countsKills() bool {
	return s.outputs.cgroupKills || s.outputs.hostKills
}

func (s *oomSource) wantsOOMKills() bool {
	return s.env.ExplainsKills() || s.env.RecordsVictimExits() || s.countsKills()
}

func (s *oomSource) openWatcher() (err error) {
	env, c := s.env, &s.env.Config.OOM
	options := watch.Options{
		Backends:    []oom.Backend{oom.Backend(c.Backend)},
		Options:     probe.Options{Profiler: env.Profiler, Killers: c.Killers, ListsMembers: env.ExplainsKills(), Killed: s.killed, Health: env.Health},
		ProfilerErr: env.ProfilerErr,
		Index:       env.Index,
		CgroupLimit: env.Config.Cgroups.Limit,
		Recover:     c.Recover,
	}
	if c.Backend == config.OOMBackendAuto {
		options.Backends = []oom.Backend{oom.BPF, oom.Kmsg, oom.Counters}
	}
	if s.sigkills != nil {
		options.MainKilled = s.sigkills.killed
	}
	if !s.wantsOOMKills() {
		options.Backends, options.Killed, options.Recover = []oom.Backend{oom.BPF}, nil, false
		options.Profiler, options.ProfilerErr = nil, nil
	}
	if env.ExplainsKills() {
		options.Programs = env.History.Programs
	}
	if env.RecordsVictimExits() {
		options.Exited = s.exited
	}
	if s.store != nil {
		if options.Stored = s.store.stored; s.store.usable {
			options.Reached = s.store.reached
		}
	}
	if s.watcher, err = watch.Open(env.Host, options); err != nil {
		return err
	}
	env.UsesProfiler = env.UsesProfiler || s.watcher.Backend == oom.BPF && s.wantsOOMKills()
	if env.ExplainsKills() && s.watcher.Backend != oom.Counters {
		s.explainer = explain.New(env.History, c.Window)
	}
	return nil
}

func (s *oomSource) Run(ctx context.Context) {
	var sampling sync.WaitGroup
	defer sampling.Wait()
	// The history outlasts the watcher, whose last kills come after ctx has ended.
	historyCtx, stopHistory := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHistory()
	options := history.Options{
		Window: s.env.Config.OOM.Window, Filter: s.filter, NoProcesses: s.explainer == nil && !s.warnings.areRecorded(),
		Dropped: func(count int) { s.env.Health.Dropped(oom.LostUsageHistories, count) },
	}
	if s.warnings != nil {
		options.OnSample, options.OnEnd = s.sampled, s.warnings.ended
		options.IsAtRisk = func(path string) bool { return s.warnings.warner.Risk(path) > 0 }
	}
	if s.evictions != nil {
		sampling.Go(func() { s.evictions.Run(ctx) })
		// Other hosts need no history for evictions. The collector of a node runs in a pod, so the pods' cgroup is there first.
		if s.evictions.records && s.env.Kubelet.PodsCgroup() != "" {
			options.OnSample, options.NoProcesses = s.sampled, false
		}
	}
	if s.warnings.areRecorded() {
		sampling.Go(func() { s.warnings.record(ctx, s.identify) })
	}
	if s.explainer != nil || options.OnSample != nil {
		sampled := make(chan struct{})
		sampling.Go(func() {
			s.env.History.Run(historyCtx, options)
			s.warnings.finish()
			close(sampled)
		})
		sampling.Go(func() { s.growth.run(historyCtx) })
		sampling.Go(func() { s.keepPast(sampled) })
	}
	if s.watcher != nil {
		if s.sigkills != nil {
			sampling.Go(func() { s.sigkills.run(ctx) })
		}
		s.watcher.Run(ctx)
		s.sigkills.finish()
	}
	<-ctx.Done()
}

func (s *oomSource) sampled(d history.Domain, sample history.Sample) {
	if d.Path == "" {
		s.evictions.Sampled(sample)
	}
	if s.warnings != nil {
		s.warnings.sampled(d, sample)
	}
}

func (s *oomSource) Close(ctx context.Context) {
	s.store.close(ctx)
}

// selects keeps a kill whose cgroup is unknown: it may be one that is wanted.
func (s *oomSource) selects(kill *oom.Kill) bool {
	return kill.Cgroup == "" || s.filter.Selects(kill.Cgroup)
}

func (s *oomSource) killed(kill oom.Kill) {
	if s.warnings != nil {
		kill.WarningID = s.warnings.foretold(&kill)
	}
	if !s.selects(&kill) {
		return
	}
	if s.countsKills() {
		s.count(&kill)
	}
	if !s.env.ExplainsKills() {
		return
	}
	if !kill.Recovered {
		s.env.Stalls.Killed(kill.Cgroup, kill.ID)
	}
	if s.explainer != nil {
		s.explainer.Explain(&kill)
	}
	// Without its creation time, the victim's pid could be another process's.
	if victim := kill.Victim.OrZero(); victim.Created.Present() {
		for _, holding := range s.env.GPUUsers.Before(kill.Time, victim.PID, victim.Created.OrZero()) {
			kill.GPUMemory = append(kill.GPUMemory, oom.GPUMemory{UUID: holding.UUID, Bytes: holding.MemoryBytes})
		}
	}
	growth, isFirst := s.growth.ofKill(&kill)
	if isFirst {
		s.env.Profiles.Push(killProfiles(&kill, growth))
	}
	s.env.Send(pipeline.Event{Cgroup: kill.Cgroup, IsKill: true, Record: func(of *identity.Identity) plog.LogRecord {
		kill.Explanation.Growth = growth()
		kill.Explanation.NameWorkloads(&kill.Domain, s.identify)
		return killRecord(&kill, of)
	}})
}

// identify may take time, so it is called while a record is built.
func (s *oomSource) identify(cgroup string) *identity.Identity {
	return s.env.Identities.Of(cgroup, time.Now())
}

func (s *oomSource) exited(exit oom.Exit) {
	if s.selects(&exit.Kill) {
		s.env.Send(pipeline.Event{Cgroup: exit.Kill.Cgroup, Record: func(of *identity.Identity) plog.LogRecord { return exitRecord(&exit, of) }})
	}
}
