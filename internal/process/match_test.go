package process

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestGlobMatchesWhatItWasMadeFrom(t *testing.T) {
	literals := rapid.StringOf(rapid.RuneFrom([]rune(`ab/.\[]()+^$|{}é` + "\n")))
	rapid.Check(t, func(t *rapid.T) {
		head, middle, tail := literals.Draw(t, "head"), literals.Draw(t, "middle"), literals.Draw(t, "tail")
		glob := NewGlob(head + "*" + middle + "?" + tail)
		assert.True(t, glob.matches(head+literals.Draw(t, "any")+middle+"é"+tail))
		assert.False(t, glob.matches(head+middle+tail), "one character short")
	})
}

func FuzzGlob(f *testing.F) {
	for _, seed := range []string{"nginx*", `a\*\\?`, "(\xff[", "\\"} {
		f.Add(seed, "nginx: worker")
	}
	f.Fuzz(func(t *testing.T, written, other string) {
		glob := NewGlob(written)
		if glob == nil || !utf8.ValidString(written+" "+other) {
			return
		}
		assert.True(t, glob.matches(written))
		if !strings.ContainsAny(written, "*?") {
			assert.Equal(t, written == other, glob.matches(other))
		}
	})
}
