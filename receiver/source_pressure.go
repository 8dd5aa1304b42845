//go:build linux

package receiver

import (
	"context"
	"math"

	"github.com/prometheus/procfs"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/psi"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// stallMetrics are the metrics of one pressure file. A line that no kernel has is nil.
type stallMetrics struct {
	enabled            bool
	someTime, fullTime func(pcommon.Timestamp, float64)
	average            func(pcommon.Timestamp, float64, metadata.AttributePressureKind, int64)
}

type pressureMetrics [len(psi.Selection{})]stallMetrics

func hostPressureMetrics(m *metadata.MetricsConfig, b *metadata.MetricsBuilder) pressureMetrics {
	return pressureMetrics{
		psi.CPU: {
			m.SystemCPULinuxPressureSomeTime.Enabled || m.SystemCPULinuxPressureAverage.Enabled,
			b.RecordSystemCPULinuxPressureSomeTimeDataPoint, nil, b.RecordSystemCPULinuxPressureAverageDataPoint,
		},
		psi.Memory: {
			m.SystemMemoryLinuxPressureSomeTime.Enabled || m.SystemMemoryLinuxPressureFullTime.Enabled || m.SystemMemoryLinuxPressureAverage.Enabled,
			b.RecordSystemMemoryLinuxPressureSomeTimeDataPoint, b.RecordSystemMemoryLinuxPressureFullTimeDataPoint, b.RecordSystemMemoryLinuxPressureAverageDataPoint,
		},
		psi.IO: {
			m.SystemIoLinuxPressureSomeTime.Enabled || m.SystemIoLinuxPressureFullTime.Enabled || m.SystemIoLinuxPressureAverage.Enabled,
			b.RecordSystemIoLinuxPressureSomeTimeDataPoint, b.RecordSystemIoLinuxPressureFullTimeDataPoint, b.RecordSystemIoLinuxPressureAverageDataPoint,
		},
		psi.IRQ: {
			m.SystemIrqLinuxPressureFullTime.Enabled || m.SystemIrqLinuxPressureAverage.Enabled,
			nil, b.RecordSystemIrqLinuxPressureFullTimeDataPoint, b.RecordSystemIrqLinuxPressureAverageDataPoint,
		},
	}
}

func cgroupPressureMetrics(m *metadata.MetricsConfig, b *metadata.MetricsBuilder) pressureMetrics {
	return pressureMetrics{
		psi.CPU: {
			m.CgroupCPUPressureSomeTime.Enabled || m.CgroupCPUPressureFullTime.Enabled || m.CgroupCPUPressureAverage.Enabled,
			b.RecordCgroupCPUPressureSomeTimeDataPoint, b.RecordCgroupCPUPressureFullTimeDataPoint, b.RecordCgroupCPUPressureAverageDataPoint,
		},
		psi.Memory: {
			m.CgroupMemoryPressureSomeTime.Enabled || m.CgroupMemoryPressureFullTime.Enabled || m.CgroupMemoryPressureAverage.Enabled,
			b.RecordCgroupMemoryPressureSomeTimeDataPoint, b.RecordCgroupMemoryPressureFullTimeDataPoint, b.RecordCgroupMemoryPressureAverageDataPoint,
		},
		psi.IO: {
			m.CgroupIoPressureSomeTime.Enabled || m.CgroupIoPressureFullTime.Enabled || m.CgroupIoPressureAverage.Enabled,
			b.RecordCgroupIoPressureSomeTimeDataPoint, b.RecordCgroupIoPressureFullTimeDataPoint, b.RecordCgroupIoPressureAverageDataPoint,
		},
		psi.IRQ: {
			m.CgroupIrqPressureFullTime.Enabled || m.CgroupIrqPressureAverage.Enabled,
			nil, b.RecordCgroupIrqPressureFullTimeDataPoint, b.RecordCgroupIrqPressureAverageDataPoint,
		},
	}
}

func (p *pressureMetrics) selection() (selection psi.Selection) {
	for resource := range p {
		selection[resource] = p[resource].enabled
	}
	return selection
}

func (p *pressureMetrics) record(now pcommon.Timestamp, readings *psi.Readings) {
	for resource, metrics := range p {
		recordLine := func(reading optional.Value[psi.Line], kind metadata.AttributePressureKind, recordTime func(pcommon.Timestamp, float64)) {
			if line, ok := reading.Get(); ok && recordTime != nil {
				recordTime(now, microsToSeconds(line.TotalMicros))
				metrics.average(now, ratioOf(line.Avg10), kind, 10)
				metrics.average(now, ratioOf(line.Avg60), kind, 60)
				metrics.average(now, ratioOf(line.Avg300), kind, 300)
			}
		}
		recordLine(readings[resource].Some, metadata.AttributePressureKindSome, metrics.someTime)
		recordLine(readings[resource].Full, metadata.AttributePressureKindFull, metrics.fullTime)
	}
}

// ratioOf keeps the kernel's two decimals exact: 0.07/100 is 0.0007000000000000001.
func ratioOf(percentage float64) float64 {
	return math.Round(percentage*100) / 10000
}

type pressureSource struct {
	builder       *metadata.MetricsBuilder
	proc          procfs.FS
	host, cgroups pressureMetrics
}

func hasPressureMetrics(m *metadata.MetricsConfig) bool {
	host, cgroups := hostPressureMetrics(m, nil), cgroupPressureMetrics(m, nil)
	return host.selection() != psi.Selection{} || cgroups.selection() != psi.Selection{}
}

func newPressureSource(shared *instance, view *view) source {
	if !hasPressureMetrics(&shared.config.Metrics) {
		return nil
	}
	builder := shared.newMetricsBuilder()
	s := &pressureSource{
		builder: builder,
		proc:    shared.host.Proc,
		host:    hostPressureMetrics(&shared.config.Metrics, builder),
		cgroups: cgroupPressureMetrics(&shared.config.Metrics, builder),
	}
	view.cgroupFiles.Pressure = s.cgroups.selection()
	return s
}

func (s *pressureSource) scrape(_ context.Context, view *view) (pmetric.Metrics, health.Status) {
	var problems health.Problems
	readings, err := psi.ReadHost(s.proc, s.host.selection())
	problems.Check(err)
	s.host.record(view.timestamp, &readings)
	s.builder.EmitForResource(metadata.WithResource(view.resources.ofHost()))

	if s.cgroups.selection() != (psi.Selection{}) {
		// That there are no cgroups at all is for their own source to say.
		snapshot, _ := view.cgroups()
		problems.Check(snapshot.PressureProblem)
		for i := range snapshot.Cgroups {
			if group := &snapshot.Cgroups[i]; group.Pressure != (psi.Readings{}) {
				s.cgroups.record(view.timestamp, &group.Pressure)
				emit(s.builder, view.resources.ofCgroup(group.Path), group.Since)
			}
		}
	}
	metrics := s.builder.Emit()
	return metrics, statusOf(metrics, "procfs", problems.Err())
}
