package kernellog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// positionVersion is the version of the stored form of a Position.
const positionVersion = 1

// ErrNewerPosition is the error of a position that a later release stored.
var ErrNewerPosition = errors.New("a later release of kernelwatch stored it")

// Position is a place in the kernel log before which every kill, or every Xid, has been passed on.
type Position struct {
	BootID       string
	NextSequence uint64
	// Passed are the later kills that runs without recovery have passed on, oldest first.
	Passed []Span
}

// Span is a run of the kernel's kills, by their numbers: the first of a boot is 0, and To is
// not included. The kernel's counter rises by one for each victim that its log names.
type Span struct {
	From, To uint64
}

// Has reports whether the kill with that number is in the span.
func (s Span) Has(number uint64) bool {
	return s.From <= number && number < s.To
}

// maxSpans keeps the stored form within one sector.
const maxSpans = 16

// InBoot returns p, or the start of the log if the collector has been down for all of this boot.
func (p Position) InBoot(bootID string) Position {
	if p.BootID != bootID {
		return Position{BootID: bootID}
	}
	return p
}

// With adds the latest span. Past maxSpans, the kills between the two oldest are given up.
func (p Position) With(span Span) Position {
	spans := slices.Clone(p.Passed)
	if last := len(spans) - 1; last >= 0 && span.From <= spans[last].To {
		spans[last].To = max(spans[last].To, span.To)
	} else if span.From < span.To {
		spans = append(spans, span)
	}
	for len(spans) > maxSpans {
		spans[1].From, spans = spans[0].From, spans[1:]
	}
	p.Passed = spans
	return p
}

// storedPosition is the stored form. An earlier release ignores "passed", so that needs no new version.
//
//	{"version":1,"boot_id":"0e5a…","next_sequence":412,"passed":[[3,5]]}
type storedPosition struct {
	Version      int         `json:"version"`
	BootID       string      `json:"boot_id"`
	NextSequence *uint64     `json:"next_sequence"`
	Passed       [][2]uint64 `json:"passed,omitempty"`
}

// Marshal returns the stored form of p.
func (p Position) Marshal() []byte {
	stored := storedPosition{Version: positionVersion, BootID: p.BootID, NextSequence: &p.NextSequence}
	for _, span := range p.Passed {
		stored.Passed = append(stored.Passed, [2]uint64{span.From, span.To})
	}
	data, _ := json.Marshal(stored) // plain fields cannot fail
	return data
}

// ParsePosition parses what Marshal returned, in this or an earlier release.
func ParsePosition(data []byte) (Position, error) {
	// A later version may give the other fields other types.
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return Position{}, fmt.Errorf("it is damaged: %w", err)
	}
	if header.Version > positionVersion {
		return Position{}, fmt.Errorf("%w, in format %d; this one reads up to %d", ErrNewerPosition, header.Version, positionVersion)
	}
	var stored storedPosition
	if err := json.Unmarshal(data, &stored); err != nil {
		return Position{}, fmt.Errorf("it is damaged: %w", err)
	}
	if stored.Version < 1 || stored.BootID == "" || stored.NextSequence == nil {
		return Position{}, errors.New("it is damaged: it lacks version, boot_id or next_sequence")
	}
	position := Position{BootID: stored.BootID, NextSequence: *stored.NextSequence}
	for _, span := range stored.Passed {
		position.Passed = append(position.Passed, Span{From: span[0], To: span[1]})
	}
	return position, nil
}
