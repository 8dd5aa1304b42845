//go:build linux

// Package kmsg finds OOM kills in the kernel log.
//
// The log does not name the processes that are killed for sharing a victim's memory, and its user id
// is the real one. Where its clock lags by more than 3 seconds, a kill's history lacks its last
// samples, and the victim is the only process listed.
package kmsg

import (
	"context"
	"slices"
	"time"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernellog"
	"github.com/kernelwatch/kernelwatch/internal/oom"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/process"
)

// readTimeout bounds how wrong the date of a new kill can be.
const readTimeout = 2 * time.Second

// Log reads a host's kernel log. It is not safe for concurrent use.
type Log struct {
	reader *kernellog.Reader
	parser parser
	health health.Reporter
	// processes is nil where /proc may number processes differently than the log.
	processes *process.Table
	// next is the sequence number of the record that should come next.
	next uint64
	// caughtUp is when, since boot, there was last nothing more to read.
	caughtUp time.Duration
}

// Open opens the log, and returns the kills in it from the sequence number
// from on, except those in passed. With no number, the log's past is passed over.
// Records that the kernel overwrites unread are counted as dropped.
func Open(h *host.Host, from optional.Value[uint64], passed []kernellog.Span, reporter health.Reporter) (*Log, []oom.Kill, error) {
	reader, err := kernellog.Open(h.Path("dev/kmsg"))
	if err != nil {
		return nil, nil, err
	}
	l := &Log{reader: reader, parser: parser{bootID: h.BootID, clock: kernellog.ReadClock()}, health: reporter}
	past, err := l.readPast(h, from, passed)
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	if h.HasGlobalPIDs() {
		l.processes = process.NewTable(h, process.Options{})
	}
	return l, past, nil
}

func (l *Log) readPast(h *host.Host, from optional.Value[uint64], passed []kernellog.Span) (past []oom.Kill, err error) {
	first, wanted := from.Get()
	l.next = first
	read := func() error {
		return l.reader.ReadAvailable(l.counting(func(r kernellog.Record) {
			l.parser.feed(r, noOwner) // earlier lines too: a group kill may have been cut in two
			if !wanted {
				l.next = r.Sequence // what was overwritten before now is no loss
			}
		}))
	}
	if err = read(); err != nil {
		return nil, err
	}
	// The last line has the number of the kernel's count, if that stood still while the end of the log was read.
	const maxReads = 100
	var count uint64
	for reads := 0; len(passed) > 0 && reads < maxReads; reads++ {
		latest, countErr := h.ReadOOMKills()
		if countErr != nil {
			passed = nil // to repeat a kill is better than to lose one
		} else if latest == count {
			break
		}
		if count, err = latest, read(); err != nil {
			return nil, err
		}
	}
	l.caughtUp = host.BootClock.Now()
	for _, kill := range l.parser.take() {
		number := count - (l.parser.lines - kill.index)
		isPassed := slices.ContainsFunc(passed, func(span kernellog.Span) bool { return span.Has(number) })
		if wanted && kill.sequence >= first && !isPassed {
			past = append(past, kill.Kill)
		}
	}
	return past, nil
}

// noOwner serves for old lines, whose thread ids may be those of others by now.
func noOwner(int) *process.Process { return nil }

func (l *Log) ownerOf(tid int) *process.Process {
	if l.processes == nil {
		return nil
	}
	l.processes.NextRound()
	return l.processes.OwnerOf(tid)
}

// Kills returns the kills in the new records. Unless ctx has ended, it first
// waits for a record, for a few seconds at most.
func (l *Log) Kills(ctx context.Context) (kills []oom.Kill, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	caughtUp := l.caughtUp
	err = l.reader.Read(ctx, l.counting(func(r kernellog.Record) { l.parser.feed(r, l.ownerOf) }))
	l.caughtUp = host.BootClock.Now()
	for _, kill := range l.parser.take() {
		// The log's clock has drifted on since Open.
		if notBefore := host.BootClock.Date(caughtUp); kill.Time.Before(notBefore) {
			kill.Time = notBefore
		}
		kills = append(kills, kill.Kill)
	}
	return kills, err
}

// Scan is Kills for a caller that knows by itself which kills it lacks. It does
// not wait or read /proc, and does not count overwritten records as a loss.
func (l *Log) Scan() (kills []oom.Kill, err error) {
	err = l.reader.ReadAvailable(l.counting(func(r kernellog.Record) {
		l.parser.feed(r, noOwner)
		l.next = r.Sequence
	}))
	for _, kill := range l.parser.take() {
		kills = append(kills, kill.Kill)
	}
	return kills, err
}

// Position returns the sequence number from which the kills not yet seen will be.
func (l *Log) Position() uint64 {
	return l.next
}

// Close closes the log.
func (l *Log) Close() {
	l.reader.Close()
}

// counting wraps handle, to advance the position and to count the records that the kernel has overwritten.
func (l *Log) counting(handle func(kernellog.Record)) func(kernellog.Record) {
	return func(r kernellog.Record) {
		handle(r)
		if r.Sequence > l.next {
			l.health.Dropped(oom.LostLogRecords, int(r.Sequence-l.next))
		}
		l.next = max(l.next, r.Sequence+1)
	}
}
