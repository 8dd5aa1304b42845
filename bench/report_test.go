//go:build linux

package main

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/bench/meter"
)

func TestVerdicts(t *testing.T) {
	of := func(values ...float64) meter.Figure { return meter.Figure{Values: values} }
	passes := func(judge func(*report)) bool {
		r := new(report)
		judge(r)
		r.under(of(1), 2) // a later success hides nothing
		return summarise(io.Discard, r.verdicts)
	}
	assert.True(t, passes(func(r *report) { r.fraction(of(90, 4, 1), of(100), 25) }))
	assert.False(t, passes(func(r *report) { r.fraction(of(4.1), of(100), 25) }))
	assert.False(t, passes(func(r *report) { r.fraction(of(0), of(100), 25) }), "nothing was measured")
	assert.True(t, passes(func(r *report) { r.multiple(of(10, 14), of(1), 12) }))
	assert.False(t, passes(func(r *report) { r.multiple(of(12.1), of(1), 12) }))
	assert.False(t, passes(func(r *report) { r.multiple(of(5), of(-1), 12) }))
	assert.True(t, passes(func(r *report) { r.overhead(of(102), of(100), 3) }))
	assert.False(t, passes(func(r *report) { r.overhead(of(104), of(100), 3) }))
	assert.False(t, passes(func(r *report) { r.overhead(of(96), of(100), 3) }), "noise is larger than the target")
	assert.False(t, passes(func(r *report) { r.under(of(25), 25) }))
	assert.False(t, passes(func(r *report) { r.end(0, errors.New("no guest")) }))
}
