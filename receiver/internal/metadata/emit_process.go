// Package metadata is generated from metadata.yaml, except for this file and its test.
package metadata

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	conventions "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/kernelwatch/kernelwatch/receiver/internal/packed"
)

// WithMovedResource is WithResource for a resource that is not needed again, and saves the copy.
func WithMovedResource(resource pcommon.Resource) ResourceMetricsOption {
	return resourceMetricsOptionFunc(func(rm pmetric.ResourceMetrics) { resource.MoveTo(rm.Resource()) })
}

// Reserve makes room for so many attributes, which saves growing them one by one.
func (rb *ResourceBuilder) Reserve(attributes int) {
	rb.res.Attributes().EnsureCapacity(attributes)
}

// SetStartTime sets the start of the points that are recorded from now on.
func (mb *MetricsBuilder) SetStartTime(start pcommon.Timestamp) {
	mb.startTime = start
}

// EmitForProcess is EmitForResource for the process.* metrics alone. With series
// for every process, BenchmarkProcesses takes a fifth longer without it, and half as
// long again without packed resources too. It leaves a resource that has no metrics.
func (mb *MetricsBuilder) EmitForProcess(resource packed.Attributes) {
	if len(mb.resourceAttributeIncludeFilter)+len(mb.resourceAttributeExcludeFilter) > 0 {
		unpacked := pcommon.NewResource()
		resource.Unpack(unpacked.Attributes())
		mb.EmitForResource(WithResource(unpacked))
		return
	}
	rm := mb.metricsBuffer.ResourceMetrics().AppendEmpty()
	rm.SetSchemaUrl(conventions.SchemaURL)
	resource.Unpack(rm.Resource().Attributes())
	scope := rm.ScopeMetrics().AppendEmpty()
	scope.Scope().SetName(ScopeName)
	scope.Scope().SetVersion(mb.buildInfo.Version)

	metrics := scope.Metrics()
	metrics.EnsureCapacity(mb.metricsCapacity)
	mb.metricProcessContextSwitches.emit(metrics)
	mb.metricProcessCPURunQueueTime.emit(metrics)
	mb.metricProcessCPUTime.emit(metrics)
	mb.metricProcessDiskIo.emit(metrics)
	mb.metricProcessFilesystemDeletedFileUsage.emit(metrics)
	mb.metricProcessFilesystemLockCount.emit(metrics)
	mb.metricProcessFilesystemLockWaiterCount.emit(metrics)
	mb.metricProcessFilesystemOpenFileCount.emit(metrics)
	mb.metricProcessGpuMemoryUsage.emit(metrics)
	mb.metricProcessGpuUtilization.emit(metrics)
	mb.metricProcessMemoryProportionalBreakdown.emit(metrics)
	mb.metricProcessMemoryProportionalUsage.emit(metrics)
	mb.metricProcessMemorySwapUsage.emit(metrics)
	mb.metricProcessMemoryUsage.emit(metrics)
	mb.metricProcessMemoryVirtual.emit(metrics)
	mb.metricProcessNetworkConnectionCount.emit(metrics)
	mb.metricProcessNetworkTCPIo.emit(metrics)
	mb.metricProcessOomScore.emit(metrics)
	mb.metricProcessOomScoreAdj.emit(metrics)
	mb.metricProcessPagingFaults.emit(metrics)
	mb.metricProcessSchedulingInfo.emit(metrics)
	mb.metricProcessSchedulingLastCPU.emit(metrics)
	mb.metricProcessSchedulingNice.emit(metrics)
	mb.metricProcessSchedulingPriority.emit(metrics)
	mb.metricProcessStatus.emit(metrics)
	mb.metricProcessSyscallIo.emit(metrics)
	mb.metricProcessThreadCount.emit(metrics)
	mb.metricProcessThreadCPUTime.emit(metrics)
	mb.metricProcessUnixFileDescriptorCount.emit(metrics)
	mb.metricProcessUnixFileDescriptorLimit.emit(metrics)
	mb.metricProcessUptime.emit(metrics)
	mb.updateCapacity(rm)
}
