//go:build linux

package kmsg

import (
	"bytes"
	"cmp"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

const (
	// maxTaskRows bounds what is kept of a report's table of processes.
	maxTaskRows  = 1 << 16
	maxStatBytes = 8 << 10
	// unlimited is the least limit that means none.
	unlimited = 1 << 62
)

// report is what the kernel prints about an OOM before it names the victim.
type report struct {
	lastLine     time.Duration
	trigger      oom.Trigger
	triggerTID   int
	domain       oom.Domain
	victimCgroup string
	pidByTID     map[int]int
	// stats are the lines of the domain's memory.stat.
	stats []byte
	swap  optional.Value[uint64]
}

// add reports whether the message was a line of the report.
func (r *report) add(message string) bool {
	if match := taskLine.FindStringSubmatch(message); match != nil {
		if len(r.pidByTID) < maxTaskRows {
			r.pidByTID[number(match[1])] = number(match[2])
		}
	} else if match := triggerLine.FindStringSubmatch(message); match != nil {
		r.triggerTID = cmp.Or(r.triggerTID, number(match[1]))
	} else if match := usageLine.FindStringSubmatch(message); match != nil {
		r.domain.Usage = optional.Of(kibibytes(match[1]))
		if limit := kibibytes(match[2]); limit < unlimited {
			r.domain.Limit = optional.Of(limit)
		}
	} else if match := swapLine.FindStringSubmatch(message); match != nil {
		r.swap = optional.Of(kibibytes(match[1]))
	} else if statLines.MatchString(message) {
		if len(r.stats) < maxStatBytes {
			r.stats = append(append(r.stats, unescape(message)...), '\n')
		}
	} else if match := summaryLine.FindStringSubmatch(message); match != nil {
		// Cgroup names that imitate the line's own fields make it ambiguous.
		if domain, victim := unescape(match[1]), unescape(match[2]); cgroup.IsWithin(victim, domain) {
			r.domain.Path, r.victimCgroup = domain, victim
		}
	} else {
		return false
	}
	return true
}

// describeDomain adds the breakdown, if the report had one that adds up.
func (r *report) describeDomain() oom.Domain {
	domain := r.domain
	// A kernel that prints all lines as one record cuts that, perhaps in mid-line.
	lines := bytes.TrimSuffix(r.stats, []byte("\n"))
	if stat, err := cgroup.ParseMemoryStat(lines[:bytes.LastIndexByte(lines, '\n')+1]); err == nil && stat.Anon.Present() {
		domain.Offer(oom.BreakdownOf(&stat, r.swap, oom.FromKmsg))
	}
	return domain
}

// pidOf returns the process of a thread, where the report's table or /proc has it.
func (r *report) pidOf(tid int, owner *process.Process) (int, bool) {
	if owner != nil {
		return owner.PID, true
	}
	pid, found := r.pidByTID[tid]
	return pid, found
}
