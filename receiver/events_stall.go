//go:build linux

package receiver

import (
	"cmp"
	"fmt"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/kernelwatch/kernelwatch/internal/psi"
	"github.com/kernelwatch/kernelwatch/internal/stall"
	"github.com/kernelwatch/kernelwatch/internal/text"
	"github.com/kernelwatch/kernelwatch/internal/units"
)

// maxListedPathBytes keeps a record with five paths and five stacks under 32 KiB.
const maxListedPathBytes = 2 << 10

type stallEvent struct{ *stall.Event }

func (e stallEvent) record() plog.LogRecord { return stallRecord(e.Event) }
func (e stallEvent) cgroup() string         { return e.Cgroup }

func stallRecord(event *stall.Event) plog.LogRecord {
	phase, severity, backend := "start", plog.SeverityNumberWarn, "kernel"
	if event.Ended {
		phase, severity = "end", plog.SeverityNumberInfo
	}
	if event.Computed {
		backend = "computed"
	}
	record := newRecord("pressure.stall", event.ID, event.Time, severity, stallSentence(event))
	attributes := record.Attributes()
	attributes.PutStr("pressure.resource", event.Trigger.Resource.String())
	attributes.PutStr("pressure.kind", event.Trigger.Kind())
	attributes.PutDouble("pressure.trigger.threshold", event.Trigger.Threshold.Seconds())
	attributes.PutDouble("pressure.trigger.window", event.Trigger.Window.Seconds())
	attributes.PutStr("pressure.trigger.backend", backend)
	attributes.PutStr("pressure.stall.id", event.EpisodeID)
	attributes.PutStr("pressure.stall.phase", phase)
	attributes.PutDouble("pressure.stall.time", event.Stalled.Seconds())
	attributes.PutDouble("pressure.stall.duration", event.Span.Seconds())
	putEvidence(attributes, &event.Evidence)
	return record
}

func putEvidence(attributes pcommon.Map, evidence *stall.Evidence) {
	putStrIfKnown(attributes, "pressure.stall.cause", string(evidence.Cause))
	putIntIfKnown(attributes, "pressure.stall.high_events", evidence.HighEvents)
	putIntIfKnown(attributes, "pressure.stall.scans", evidence.Scans)
	if throttled, ok := evidence.Throttled.Get(); ok {
		attributes.PutDouble("pressure.stall.throttled_time", throttled.Seconds())
	}
	putList(attributes, "pressure.stall.cgroups", evidence.MostStalled, func(value pcommon.Value, share stall.Share) {
		fields := value.SetEmptyMap()
		fields.PutStr("cgroup", text.Truncate(text.Clean(share.Cgroup), maxListedPathBytes))
		fields.PutDouble("time", share.Stalled.Seconds())
	})
	if profile, ok := evidence.Reclaim.Get(); ok {
		attributes.PutInt("pressure.stall.reclaim.completed", int64(profile.Completed()))
		putCost(attributes, "pressure.stall.reclaim.", &profile.Reclaim)
		putStacks(attributes.PutEmptySlice("pressure.stall.reclaim.stacks"), profile.Stacks)
	}
}

var (
	resourceWords = map[psi.Resource]string{psi.CPU: "CPU", psi.Memory: "memory", psi.IO: "I/O", psi.IRQ: "interrupts"}
	causeWords    = map[stall.Cause]string{
		stall.Reclaim:       ", because of reclaim",
		stall.MemoryHigh:    ", because of memory.high throttling",
		stall.CPUQuota:      ", because of a CPU quota",
		stall.CPUContention: ", because of contention for the CPUs",
	}
)

func stallSentence(event *stall.Event) string {
	who, where := "Some tasks", cmp.Or(placeOf(event.Cgroup), " on the host")
	if event.Trigger.Full {
		who = "All tasks"
	}
	form := "%s%s have stalled on %s for %s of the last %s%s"
	if event.Ended {
		form = "%s%s have recovered from a stall on %s, which took %s of %s%s"
	}
	sentence := fmt.Sprintf(form, who, where, resourceWords[event.Trigger.Resource], units.Duration(event.Stalled), units.Duration(event.Span), causeWords[event.Cause])
	if len(event.MostStalled) > 0 {
		sentence += "; most stalled was " + text.Quote(text.Clean(event.MostStalled[0].Cgroup))
	}
	return sentence + "."
}
