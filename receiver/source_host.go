//go:build linux

package receiver

import (
	"context"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/kernelwatch/kernelwatch/internal/aside"
	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

type hostSource struct {
	builder *metadata.MetricsBuilder
	config  *Config
	host    *host.Host
	// files each read one file, and record what it gives.
	files []func(ctx context.Context, now pcommon.Timestamp) error

	readFrequencies      func(cpus []int) []uint64
	frequencies          aside.Runner[[]uint64]
	interrupts, softirqs *host.Interrupts
	// coreKinds is as of when there were so many CPUs online.
	coreKinds map[int]string
	cpus      int
}

func newHostSource(shared *instance, _ *view) source {
	h, m := shared.host, &shared.config.Metrics
	s := &hostSource{
		builder: shared.newMetricsBuilder(), config: shared.config, host: h, readFrequencies: h.Frequencies,
		interrupts: h.Interrupts("proc/interrupts"), softirqs: h.Interrupts("proc/softirqs"),
	}
	for _, file := range []struct {
		record  func(context.Context, pcommon.Timestamp) error
		enabled bool
	}{
		{s.recordCPUs, m.SystemCPUTime.Enabled || m.SystemCPULogicalCount.Enabled || m.SystemCPUFrequency.Enabled},
		{s.recordRunQueues, m.SystemCPULinuxRunQueueTime.Enabled},
		{s.recordInterrupts, m.SystemCPULinuxInterrupts.Enabled || m.SystemCPULinuxInterruptInfo.Enabled},
		{s.recordSoftirqs, m.SystemCPULinuxSoftirqs.Enabled},
		{s.recordMeminfo, m.SystemMemoryLimit.Enabled || m.SystemMemoryLinuxAvailable.Enabled || m.SystemPagingUsage.Enabled},
		{s.recordVMStat, m.SystemPagingFaults.Enabled || m.SystemPagingOperations.Enabled || m.SystemMemoryLinuxScans.Enabled || m.SystemMemoryLinuxSteals.Enabled ||
			m.SystemMemoryLinuxRefaults.Enabled || m.SystemMemoryLinuxAllocationStalls.Enabled || m.SystemMemoryLinuxOomKernelCount.Enabled},
	} {
		if file.enabled {
			s.files = append(s.files, file.record)
		}
	}
	if s.files == nil {
		return nil
	}
	return s
}

func (s *hostSource) scrape(ctx context.Context, view *view) (pmetric.Metrics, health.Status) {
	var problems health.Problems
	for _, record := range s.files {
		err := record(ctx, view.timestamp)
		if health.IsGone(err) {
			err = health.Errorf(health.Unsupported, "%w", err) // every kernel has it
		}
		problems.Check(err)
	}
	metrics := s.builder.Emit(metadata.WithResource(view.resources.ofHost()))
	return metrics, statusOf(metrics, "procfs", problems.Err())
}

func (s *hostSource) recordMeminfo(_ context.Context, now pcommon.Timestamp) error {
	info, err := s.host.Proc.Meminfo()
	if err != nil {
		return health.FromParser(err)
	}
	b, free := s.builder, optional.From(info.SwapFreeBytes)
	record(b.RecordSystemMemoryLimitDataPoint, now, optional.From(info.MemTotalBytes))
	record(b.RecordSystemMemoryLinuxAvailableDataPoint, now, optional.From(info.MemAvailableBytes))
	recordWith(b.RecordSystemPagingUsageDataPoint, now, optional.Minus(optional.From(info.SwapTotalBytes), free), metadata.AttributeSystemPagingStateUsed)
	recordWith(b.RecordSystemPagingUsageDataPoint, now, free, metadata.AttributeSystemPagingStateFree)
	return nil
}

func (s *hostSource) recordVMStat(_ context.Context, now pcommon.Timestamp) error {
	stat, err := s.host.ReadVMStat()
	b := s.builder
	for i, reclaimer := range host.Reclaimers {
		recordWith(b.RecordSystemMemoryLinuxScansDataPoint, now, stat.Scans[i], reclaimer)
		recordWith(b.RecordSystemMemoryLinuxStealsDataPoint, now, stat.Steals[i], reclaimer)
	}
	recordWith(b.RecordSystemMemoryLinuxRefaultsDataPoint, now, stat.AnonRefaults, metadata.AttributeMemoryKindAnon)
	recordWith(b.RecordSystemMemoryLinuxRefaultsDataPoint, now, stat.FileRefaults, metadata.AttributeMemoryKindFile)
	recordWith(b.RecordSystemPagingFaultsDataPoint, now, optional.Minus(stat.Faults, stat.MajorFaults), metadata.AttributeSystemPagingFaultTypeMinor)
	recordWith(b.RecordSystemPagingFaultsDataPoint, now, stat.MajorFaults, metadata.AttributeSystemPagingFaultTypeMajor)
	recordWith(b.RecordSystemPagingOperationsDataPoint, now, stat.SwapIns, metadata.AttributeSystemPagingDirectionIn)
	recordWith(b.RecordSystemPagingOperationsDataPoint, now, stat.SwapOuts, metadata.AttributeSystemPagingDirectionOut)
	record(b.RecordSystemMemoryLinuxAllocationStallsDataPoint, now, stat.AllocationStalls)
	record(b.RecordSystemMemoryLinuxOomKernelCountDataPoint, now, stat.OOMKills)
	return err
}
