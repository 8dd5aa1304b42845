package kernellog

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Every later release must go on reading this.
const version1 = `{"version":1,"boot_id":"0e5a","next_sequence":412}`

func TestVersion1(t *testing.T) {
	position, err := ParsePosition([]byte(version1))
	require.NoError(t, err)
	assert.Equal(t, Position{BootID: "0e5a", NextSequence: 412}, position)
	assert.JSONEq(t, version1, string(position.Marshal()))
}

func TestDamagedAndNewerAreToldApart(t *testing.T) {
	for _, stored := range []string{"", "null", version1[:20], `{"version":1,"boot_id":"a"}`, `{"version":1,"boot_id":"a","next_sequence":-1}`} {
		_, err := ParsePosition([]byte(stored))
		require.ErrorContains(t, err, "damaged", stored)
	}
	_, err := ParsePosition([]byte(`{"version":2,"boot_id":[]}`))
	assert.ErrorIs(t, err, ErrNewerPosition)
}

func TestPositionsSurviveStoring(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Position{BootID: rapid.StringN(1, -1, -1).Draw(t, "boot"), NextSequence: rapid.Uint64().Draw(t, "sequence")}
		want.Passed = append(want.Passed, rapid.SliceOf(rapid.Make[Span]()).Draw(t, "passed")...)
		got, err := ParsePosition(want.Marshal())
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestSpansAreBoundedAndForgetNoKill(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var position Position
		var passed []bool // by the kill's number
		runs := rapid.IntRange(1, 3*maxSpans).Draw(t, "runs")
		for range runs {
			passed = append(passed, make([]bool, rapid.IntRange(0, 2).Draw(t, "missed"))...)
			from := len(passed)
			passed = append(passed, slices.Repeat([]bool{true}, rapid.IntRange(0, 2).Draw(t, "seen"))...)
			position = position.With(Span{From: uint64(from), To: uint64(len(passed))})
		}
		require.LessOrEqual(t, len(position.Passed), maxSpans)
		for number, wasPassed := range passed {
			noted := slices.ContainsFunc(position.Passed, func(span Span) bool { return span.Has(uint64(number)) })
			if wasPassed || runs <= maxSpans {
				require.Equal(t, wasPassed, noted, number)
			}
		}
	})
}

func FuzzParsePosition(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if position, err := ParsePosition(stored); err == nil {
			again, err := ParsePosition(position.Marshal())
			require.NoError(t, err)
			assert.Equal(t, position, again)
		}
	})
}
