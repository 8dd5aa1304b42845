//go:build linux

package receiver

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/text"
)

// maxTopPathBytes keeps a record under 32 KiB, and is more than any runtime's paths.
const maxTopPathBytes = 512

func putDomain(attributes pcommon.Map, domain *oom.Domain) {
	putIntIfKnown(attributes, "oom.memory.limit", domain.Limit)
	putIntIfKnown(attributes, "oom.memory.usage", domain.Usage)
	putIntIfKnown(attributes, "oom.memory.peak", domain.Peak)
	parts, known := domain.Breakdown.Get()
	if !known {
		return
	}
	attributes.PutStr("oom.memory.breakdown_source", string(parts.Source))
	kinds := attributes.PutEmptyMap("oom.memory.breakdown")
	putIntIfKnown(kinds, "anon", parts.Anon)
	putIntIfKnown(kinds, "file", parts.File)
	putIntIfKnown(kinds, "shmem", parts.Shmem)
	putIntIfKnown(kinds, "kernel", parts.Kernel)
	putIntIfKnown(kinds, "socket", parts.Socket)
	putIntIfKnown(kinds, "swap", parts.Swap)
}

func putExplanation(attributes pcommon.Map, x *oom.Explanation) {
	putIntIfKnown(attributes, "oom.memory.refaulted", x.Refaulted)
	putList(attributes, "oom.findings", x.Findings, func(value pcommon.Value, finding oom.Finding) { value.SetStr(string(finding)) })
	putList(attributes, "oom.history", x.History, func(value pcommon.Value, moment oom.Moment) {
		fields := value.SetEmptyMap()
		fields.PutDouble("time", float64(-moment.Before.Round(time.Millisecond).Milliseconds())/1e3)
		fields.PutInt("usage", int64(moment.Usage))
		if stall, known := moment.Stall.Get(); known {
			fields.PutDouble("stall", stall.Seconds())
		}
	})
	putList(attributes, "oom.top_processes", x.Top, func(value pcommon.Value, p oom.Process) {
		fields := value.SetEmptyMap()
		fields.PutInt("pid", int64(p.PID))
		fields.PutStr("title", p.Name)
		putStrIfKnown(fields, "cgroup", text.Truncate(text.Clean(p.Cgroup), maxTopPathBytes))
		fields.PutInt("rss", int64(p.Resident))
		putIntIfKnown(fields, "growth", p.Growth)
	})
}
