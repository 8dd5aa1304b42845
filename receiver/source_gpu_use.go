//go:build linux

package receiver

import (
	"context"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/gpu"
	"github.com/kernelwatch/kernelwatch/internal/process"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

func (s *gpuSource) emitProcesses(ctx context.Context, view *view, users []gpuUser) {
	processes, byPID := make([]*process.Process, len(users)), make(map[int][]gpu.Holding, len(users))
	for i, user := range users {
		processes[i], byPID[user.PID] = user.Process, user.holdings
	}
	for _, p := range view.describe(ctx, processes) {
		recordHoldings(s.builder.RecordProcessGpuMemoryUsageDataPoint, s.builder.RecordProcessGpuUtilizationDataPoint, view.timestamp, byPID[p.PID])
		emit(s.builder, view.resources.ofProcess(p), p.Created)
	}
}

// emitCgroups counts every user in each of its ancestors, also where its own cgroup gets no metrics.
func (s *gpuSource) emitCgroups(view *view, users []gpuUser) error {
	snapshot, err := view.cgroups()
	if err != nil {
		return err
	}
	sums := sumBySubtree(users)
	for i := range snapshot.Cgroups {
		if group := &snapshot.Cgroups[i]; sums[group.Path] != nil {
			recordHoldings(s.builder.RecordCgroupGpuMemoryUsageDataPoint, s.builder.RecordCgroupGpuUtilizationDataPoint, view.timestamp, sums[group.Path])
			emit(s.builder, view.resources.ofCgroup(group.Path), group.Since)
		}
	}
	return nil
}

func sumBySubtree(users []gpuUser) map[string][]gpu.Holding {
	sums := make(map[string][]gpu.Holding)
	for _, user := range users {
		for level := range cgroup.Lineage(user.Cgroup) {
			for _, holding := range user.holdings {
				if i := slices.IndexFunc(sums[level], func(sum gpu.Holding) bool { return sum.UUID == holding.UUID }); i >= 0 {
					sums[level][i].Use = sums[level][i].Plus(holding.Use)
				} else {
					sums[level] = append(sums[level], holding)
				}
			}
		}
	}
	return sums
}

func recordHoldings(
	memory func(pcommon.Timestamp, int64, string),
	utilization func(pcommon.Timestamp, float64, string, metadata.AttributeHwGpuTask),
	now pcommon.Timestamp, holdings []gpu.Holding,
) {
	for _, holding := range holdings {
		recordWith(memory, now, holding.MemoryBytes, holding.UUID)
		for task, value := range holding.Utilization {
			if share, ok := value.Get(); ok {
				utilization(now, share, holding.UUID, gpuTasks[task])
			}
		}
	}
}
