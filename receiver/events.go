//go:build linux

package receiver

import (
	"syscall"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"golang.org/x/sys/unix"

	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/receiver/internal/metadata"
)

// eventBuilder turns what is queued into log records. mdatagen's own methods
// set no severity or body, and cannot leave an attribute out.
type eventBuilder struct {
	builder   *metadata.LogsBuilder
	resources *resources
}

func newEventBuilder(shared *instance) *eventBuilder {
	config := metadata.LogsBuilderConfig{Events: shared.config.Events, ResourceAttributes: shared.config.ResourceAttributes}
	return &eventBuilder{builder: metadata.NewLogsBuilder(config, shared.settings), resources: newResources(shared)}
}

func (b *eventBuilder) build(items []queued) plog.Logs {
	b.resources.begin(time.Now())
	add := func(record plog.LogRecord, cgroup string) {
		b.builder.AppendLogRecord(record)
		b.builder.EmitForResource(metadata.WithLogsResource(b.resources.ofCgroup(cgroup)))
	}
	for _, item := range items {
		switch {
		case item.kill != nil:
			add(killRecord(item.kill, b.resources.identityOf(item.kill.Cgroup)), item.kill.Cgroup)
		case item.event != nil:
			add(item.event.record(), item.event.cgroup())
		}
	}
	return b.builder.Emit()
}

func newRecord(name, id string, at time.Time, severity plog.SeverityNumber, body string) plog.LogRecord {
	record := plog.NewLogRecord()
	record.SetEventName(name)
	record.SetTimestamp(timestamp(at))
	record.SetObservedTimestamp(timestamp(time.Now()))
	record.SetSeverityNumber(severity)
	record.SetSeverityText(severity.String())
	record.Body().SetStr(body)
	record.Attributes().PutStr("log.record.uid", id)
	return record
}

func putStatus(attributes pcommon.Map, status syscall.WaitStatus) {
	if status.Signaled() {
		attributes.PutStr("process.exit.signal", signalName(status.Signal()))
	} else {
		attributes.PutInt("process.exit.code", int64(status.ExitStatus()))
	}
}

func putIntIfKnown[T int | int64 | uint32 | uint64](attributes pcommon.Map, key string, value optional.Value[T]) {
	if number, ok := value.Get(); ok {
		attributes.PutInt(key, int64(number))
	}
}

func putStrIfKnown(attributes pcommon.Map, key, value string) {
	if value != "" {
		attributes.PutStr(key, value)
	}
}

func signalName(signal unix.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return signal.String()
}

// putList leaves an empty list out.
func putList[T any](attributes pcommon.Map, key string, items []T, set func(pcommon.Value, T)) {
	if len(items) == 0 {
		return
	}
	list := attributes.PutEmptySlice(key)
	for _, item := range items {
		set(list.AppendEmpty(), item)
	}
}
