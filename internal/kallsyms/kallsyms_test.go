package kallsyms

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/text"
)

func TestName(t *testing.T) {
	table, err := parse(strings.NewReader("ffffffffc0001000 t done\t[virtio_blk]\n" +
		"ffffffff81000100 t shrink_node.isra.0\nffffffff810001f0 T __pfx_next\nffffffff81000180 d data\nnonsense\n"))
	require.NoError(t, err)
	for address, want := range map[uint64]string{
		0xffffffff810000ff: "",
		0xffffffff81000100: "shrink_node",
		0xffffffff810001f8: "shrink_node",
		0xffffffffa0000000: "",
		0xffffffffc0001004: "done",
	} {
		assert.Equal(t, want, table.Name(address), "%x", address)
	}
}

func TestHiddenAddresses(t *testing.T) {
	_, err := parse(strings.NewReader("0000000000000000 T a\n0000000000000000 t b\n"))
	assert.Equal(t, health.Denied, health.ReasonOf(err))
}

func TestEveryFunctionIsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.MapOfN(rapid.Uint64Range(1, 1<<40), rapid.StringMatching(`(tcp_v|tcp_|t)[ab_0]{0,80}`), rapid.IntRange(1, 4*symbolsInBlock).Draw(t, "least"), -1).Draw(t, "names")
		var file strings.Builder
		for slot, name := range names {
			fmt.Fprintf(&file, "%016x T %s\n", slot*16, name)
		}
		table, err := parse(strings.NewReader(file.String()))
		require.NoError(t, err)
		for slot, name := range names {
			require.Equal(t, text.Truncate(name, maxNameBytes), table.Name(slot*16+rapid.Uint64Max(15).Draw(t, "offset")))
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("ffffffff81000100 t a\xff.cold\n", uint64(0xffffffff81000101))
	f.Fuzz(func(t *testing.T, file string, address uint64) {
		table, _ := parse(strings.NewReader(file))
		name := table.Name(address)
		assert.True(t, utf8.ValidString(name))
		assert.LessOrEqual(t, len(name), maxNameBytes)
	})
}
