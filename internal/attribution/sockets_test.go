//go:build linux

package attribution

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelwatch/kernelwatch/internal/node"
	"github.com/kernelwatch/kernelwatch/internal/optional"
	"github.com/kernelwatch/kernelwatch/internal/socket"
)

func TestContainerLeavesOutTheDropsOfOtherSockets(t *testing.T) {
	isCounted := func(isPartial bool, dumpedOwner optional.Value[string]) bool {
		r := &reading{isPartial: isPartial, snapshot: node.Snapshot{Version: "v2"}, listing: new(node.Listing)}
		sums := new(cgroupTotals).begin(r, nil)
		sums.addOverflow(new(socket.Overflow), socket.Counts{}, dumpedOwner)
		return len(sums.own) > 0
	}
	assert.True(t, isCounted(false, optional.Value[string]{}), "every socket is the host's")
	assert.True(t, isCounted(true, optional.Of("")), "a dump has seen it")
	assert.False(t, isCounted(true, optional.Value[string]{}))
}
