// Package psi reads pressure stall information.
package psi

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Resource is something that tasks stall on.
type Resource int

// The resources that the kernel tracks.
const (
	CPU Resource = iota
	Memory
	IO
	IRQ
	resourceCount
)

func (r Resource) String() string {
	return [...]string{"cpu", "memory", "io", "irq"}[r]
}

// ParseResource is the inverse of String.
func ParseResource(name string) (Resource, bool) {
	for resource := range resourceCount {
		if resource.String() == name {
			return resource, true
		}
	}
	return 0, false
}

// Selection says for each Resource whether to read it.
type Selection [resourceCount]bool

// Readings holds the Pressure on each Resource.
type Readings [resourceCount]Pressure

// Pressure is one pressure file. Either line can be missing.
type Pressure struct {
	Some, Full optional.Value[Line]
}

// Line is one line of a pressure file. The averages are percentages.
//
//	some avg10=0.12 avg60=0.03 avg300=0.00 total=48213
type Line struct {
	Avg10, Avg60, Avg300 float64
	TotalMicros          uint64
}

// Parse parses a pressure file. The procfs library has the same parser, but
// only for the host's files.
func Parse(data []byte) (Pressure, error) {
	var pressure Pressure
	for kind, fields := range kernelfile.Pairs(data) {
		var target *optional.Value[Line]
		switch string(kind) {
		case "some":
			target = &pressure.Some
		case "full":
			target = &pressure.Full
		default:
			continue
		}
		line, err := parseLine(fields)
		if err != nil {
			return Pressure{}, fmt.Errorf("line %s: %w", kind, err)
		}
		*target = optional.Of(line)
	}
	return pressure, nil
}

func parseLine(fields []byte) (Line, error) {
	var line Line
	var found [4]bool
	for field := range bytes.SplitSeq(fields, []byte(" ")) {
		key, value, _ := bytes.Cut(field, []byte("="))
		var err error
		switch string(key) {
		case "avg10":
			found[0] = true
			line.Avg10, err = parsePercentage(value)
		case "avg60":
			found[1] = true
			line.Avg60, err = parsePercentage(value)
		case "avg300":
			found[2] = true
			line.Avg300, err = parsePercentage(value)
		case "total":
			found[3] = true
			line.TotalMicros, err = kernelfile.ParseUint(value)
		}
		if err != nil {
			return Line{}, err
		}
	}
	if found != [4]bool{true, true, true, true} {
		return Line{}, errors.New("it lacks one of avg10, avg60, avg300 and total")
	}
	return line, nil
}

func parsePercentage(field []byte) (float64, error) {
	if string(field) == "0.00" { // nearly all are
		return 0, nil
	}
	value, err := strconv.ParseFloat(string(field), 64)
	if err == nil && value >= 0 && value <= 100 {
		return value, nil
	}
	return 0, fmt.Errorf("%.40q is not a percentage", field)
}

// Excuse returns nil for the error of a resource that is normally missing: the
// irq file exists and refuses reads on kernels that do not time interrupts.
func Excuse(resource Resource, err error) error {
	if resource == IRQ && errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
