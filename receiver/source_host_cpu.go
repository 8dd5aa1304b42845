//go:build linux

package receiver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// frequencyDeadline bounds reads that, with some drivers, wait for firmware.
const frequencyDeadline = 2 * time.Second

// cpuAttributes are the attributes that a point about CPUs may have.
type cpuAttributes = []metadata.MetricAttributeOption

func onCPU(cpu int) cpuAttributes {
	return cpuAttributes{metadata.WithCPULogicalNumberMetricAttribute(int64(cpu))}
}

func ofKind(kind string) cpuAttributes {
	if kind == "" {
		return nil
	}
	return cpuAttributes{metadata.WithCPUCoreKindMetricAttribute(kind)}
}

// recordByCPU records each CPU's count, or only their sum.
func (s *hostSource) recordByCPU(counts map[int]uint64, point func(count uint64, attributes cpuAttributes)) {
	var sum uint64
	for _, cpu := range slices.Sorted(maps.Keys(counts)) {
		if sum += counts[cpu]; s.config.Host.PerCPU {
			point(counts[cpu], onCPU(cpu))
		}
	}
	if !s.config.Host.PerCPU && len(counts) > 0 {
		point(sum, nil)
	}
}

func (s *hostSource) recordCPUs(ctx context.Context, now pcommon.Timestamp) error {
	stat, err := s.host.Proc.Stat()
	if err != nil {
		return health.FromParser(err)
	}
	var online []int
	for _, cpu := range slices.Sorted(maps.Keys(stat.CPU)) {
		online = append(online, int(cpu))
		if s.config.Host.PerCPU {
			s.recordCPUTime(now, stat.CPU[cpu], onCPU(int(cpu)))
		}
	}
	if !s.config.Host.PerCPU {
		s.recordCPUTime(now, stat.CPUTotal, nil)
	}

	if len(online) != s.cpus {
		s.coreKinds, s.cpus = s.host.CoreKinds(online), len(online)
	}
	countByKind := make(map[string]int64)
	for _, cpu := range online {
		countByKind[s.coreKinds[cpu]]++
	}
	for _, kind := range slices.Sorted(maps.Keys(countByKind)) {
		s.builder.RecordSystemCPULogicalCountDataPoint(now, countByKind[kind], ofKind(kind)...)
	}
	if !s.config.Metrics.SystemCPUFrequency.Enabled {
		return nil
	}
	return s.recordFrequencies(ctx, now, online)
}

func (s *hostSource) recordFrequencies(ctx context.Context, now pcommon.Timestamp, cpus []int) error {
	ctx, cancel := context.WithTimeout(ctx, frequencyDeadline)
	defer cancel()
	frequencies, err := s.frequencies.Do(ctx, func() []uint64 { return s.readFrequencies(cpus) })
	if err != nil {
		return fmt.Errorf("read the CPUs' frequencies: %w", err)
	}
	for i, hertz := range frequencies {
		if hertz > 0 {
			s.builder.RecordSystemCPUFrequencyDataPoint(now, int64(hertz), append(onCPU(cpus[i]), ofKind(s.coreKinds[cpus[i]])...)...)
		}
	}
	return nil
}

// recordCPUTime leaves out the guest columns, which the kernel has also added to user and nice.
func (s *hostSource) recordCPUTime(now pcommon.Timestamp, cpu procfs.CPUStat, attributes cpuAttributes) {
	point := s.builder.RecordSystemCPUTimeDataPoint
	point(now, cpu.User, metadata.AttributeCPUModeUser, attributes...)
	point(now, cpu.Nice, metadata.AttributeCPUModeNice, attributes...)
	point(now, cpu.System, metadata.AttributeCPUModeSystem, attributes...)
	point(now, cpu.Idle, metadata.AttributeCPUModeIdle, attributes...)
	point(now, cpu.Iowait, metadata.AttributeCPUModeIowait, attributes...)
	point(now, cpu.IRQ, metadata.AttributeCPUModeInterrupt, attributes...)
	point(now, cpu.SoftIRQ, metadata.AttributeCPUModeSoftirq, attributes...)
	point(now, cpu.Steal, metadata.AttributeCPUModeSteal, attributes...)
}

func (s *hostSource) recordRunQueues(_ context.Context, now pcommon.Timestamp) error {
	stat, err := s.host.Proc.Schedstat()
	if health.IsGone(err) {
		return nil // many kernels are built without it
	}
	if err != nil {
		return health.FromParser(err)
	}
	waited := make(map[int]uint64)
	for _, queue := range stat.CPUs {
		if cpu, err := strconv.Atoi(queue.CPUNum); err == nil {
			waited[cpu] = queue.WaitingNanoseconds / 1000 // nanoseconds would overflow on a large, busy host
		}
	}
	s.recordByCPU(waited, func(micros uint64, attributes cpuAttributes) {
		s.builder.RecordSystemCPULinuxRunQueueTimeDataPoint(now, microsToSeconds(micros), attributes...)
	})
	return nil
}

func (s *hostSource) recordInterrupts(_ context.Context, now pcommon.Timestamp) error {
	rows, err := s.interrupts.Read()
	for _, row := range rows {
		s.recordByCPU(row.Counts, func(count uint64, attributes cpuAttributes) {
			s.builder.RecordSystemCPULinuxInterruptsDataPoint(now, int64(count), row.ID, row.Description, attributes...)
		})
		if !s.config.Metrics.SystemCPULinuxInterruptInfo.Enabled {
			continue
		}
		if affinity := s.host.Affinity(row.ID); affinity != "" {
			s.builder.RecordSystemCPULinuxInterruptInfoDataPoint(now, 1, row.ID, affinity)
		}
	}
	return err
}

func (s *hostSource) recordSoftirqs(_ context.Context, now pcommon.Timestamp) error {
	rows, err := s.softirqs.Read()
	for _, row := range rows {
		s.recordByCPU(row.Counts, func(count uint64, attributes cpuAttributes) {
			s.builder.RecordSystemCPULinuxSoftirqsDataPoint(now, int64(count), row.ID, attributes...)
		})
	}
	return err
}
