package series

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

// sample is one point of the counter "c", or of the histogram "h".
type sample struct {
	resource, mode string
	start          pcommon.Timestamp
	value          int64
	histogram      bool
}

func metricsOf(now pcommon.Timestamp, samples []sample) pmetric.Metrics {
	metrics := pmetric.NewMetrics()
	for _, s := range samples {
		resource := metrics.ResourceMetrics().AppendEmpty()
		resource.Resource().Attributes().PutStr("r", s.resource)
		metric := resource.ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
		var point endPoint
		if s.histogram {
			metric.SetName("h")
			point = metric.SetEmptyHistogram().DataPoints().AppendEmpty()
		} else {
			metric.SetName("c")
			metric.SetEmptySum().SetIsMonotonic(true)
			number := metric.Sum().DataPoints().AppendEmpty()
			number.SetIntValue(s.value)
			point = number
		}
		point.Attributes().PutStr("mode", s.mode)
		point.SetStartTimestamp(s.start)
		point.SetTimestamp(now)
	}
	return metrics
}

// scrape returns a line for each point: resource, mode, start, time and value.
func scrape(tracker *Tracker, now pcommon.Timestamp, delivered bool, samples ...sample) (lines []string) {
	batch := NewBatch(0)
	tracker.Track(metricsOf(now, samples), now, batch)
	tracker.Settle(delivered)
	for _, resource := range batch.Metrics.ResourceMetrics().All() {
		name, _ := resource.Resource().Attributes().Get("r")
		for _, metric := range resource.ScopeMetrics().At(0).Metrics().All() {
			if metric.Type() == pmetric.MetricTypeHistogram {
				lines = append(lines, fmt.Sprint("histogram, ended: ", metric.Histogram().DataPoints().At(0).Flags().NoRecordedValue()))
				continue
			}
			for _, p := range metric.Sum().DataPoints().All() {
				mode, _ := p.Attributes().Get("mode")
				value := fmt.Sprint(p.IntValue())
				if p.Flags().NoRecordedValue() {
					value = "end"
				}
				lines = append(lines, fmt.Sprintf("%s%s %d-%d %s", name.Str(), mode.Str(), p.StartTimestamp(), p.Timestamp(), value))
			}
		}
	}
	return lines
}

func TestEndedSeriesSaySoOnce(t *testing.T) {
	tracker := NewTracker(noZeroFirst)
	ax, ay, b := sample{resource: "a", mode: "x", start: 1}, sample{resource: "a", mode: "y", start: 2}, sample{resource: "b", start: 3}
	scrape(tracker, 10, true, ax, ay, b, sample{resource: "b", histogram: true})
	assert.ElementsMatch(t, []string{"ay 2-20 0", "ax 1-20 end", "b 3-20 end", "histogram, ended: true"}, scrape(tracker, 20, true, ay))
	assert.Equal(t, []string{"ay 2-30 0"}, scrape(tracker, 30, true, ay))
}

func TestRefusedEndIsSentAgain(t *testing.T) {
	tracker := NewTracker(noZeroFirst)
	scrape(tracker, 10, true, sample{resource: "a"})
	assert.Equal(t, []string{"a 0-20 end"}, scrape(tracker, 20, false))
	tracker.Settle(true) // a scrape in which this source was not due
	assert.Equal(t, []string{"a 0-40 end"}, scrape(tracker, 40, true))
	assert.Empty(t, scrape(tracker, 50, true))
}

func TestDipIsHeldAndFallIsAReset(t *testing.T) {
	tracker := NewTracker(noZeroFirst)
	var got []string
	for i, s := range []sample{{value: 100}, {value: 99}, {value: 98}, {value: 101}, {value: 3}, {value: 4}, {value: 3, start: 65}} {
		got = append(got, scrape(tracker, pcommon.Timestamp(10*(i+1)), true, s)...)
	}
	assert.Equal(t, []string{" 0-10 100", " 0-20 100", " 0-30 100", " 0-40 101", " 40-50 3", " 40-60 4", " 65-70 3"}, got)
}

func TestZeroGoesBeforeAFirstValue(t *testing.T) {
	tracker, first := NewTracker(func(name string) bool { return name == "c" }), sample{resource: "a", start: 5, value: 2}
	assert.Equal(t, []string{"a 5-5 0", "a 5-10 2"}, scrape(tracker, 10, false, first))
	assert.Equal(t, []string{"a 5-5 0", "a 5-20 2"}, scrape(tracker, 20, true, first))
	assert.Equal(t, []string{"a 5-30 2"}, scrape(tracker, 30, true, first))
}

func TestCounterThatComesBackGetsNoZero(t *testing.T) {
	tracker, old := NewTracker(func(string) bool { return true }), sample{start: 5, value: 2}
	scrape(tracker, 10, true, old)
	scrape(tracker, 20, true, old)
	scrape(tracker, 30, true)
	assert.Equal(t, []string{" 5-40 2"}, scrape(tracker, 40, true, old))
}

func TestStartMovesOnceWhenTheClockIsSetBeforeIt(t *testing.T) {
	tracker, s := NewTracker(func(string) bool { return true }), sample{start: 100, value: 2}
	scrape(tracker, 110, true, s)
	assert.Equal(t, []string{" 20-20 2"}, scrape(tracker, 20, true, s))
	assert.Equal(t, []string{" 20-130 2"}, scrape(tracker, 130, true, s))
	assert.Equal(t, []string{" 10-10 end"}, scrape(tracker, 10, true))
}

func TestSourcesShareAResource(t *testing.T) {
	batch := NewBatch(0)
	NewTracker(noZeroFirst).Track(metricsOf(1, []sample{{resource: "a"}, {resource: "b"}}), 1, batch)
	NewTracker(noZeroFirst).Track(metricsOf(1, []sample{{resource: "a", histogram: true}}), 1, batch)
	assert.Equal(t, 2, batch.Metrics.ResourceMetrics().Len())
	assert.Equal(t, 3, batch.Metrics.DataPointCount())
}

func noZeroFirst(string) bool { return false }

func TestSeriesNeverStartsAfterItsPoint(t *testing.T) {
	tracker := NewTracker(func(string) bool { return true })
	born := sample{resource: "a", start: 12, value: 3}
	assert.Equal(t, []string{"a 10-10 3"}, scrape(tracker, 10, true, born))
	assert.Equal(t, []string{"a 10-20 3"}, scrape(tracker, 20, true, born))
}
