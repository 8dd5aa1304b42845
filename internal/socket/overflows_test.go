//go:build linux

package socket

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/netns"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

// Wherever a drop or a close falls among the dumps and the hook's reports, each drop counts once, also when a count wraps around.
func TestEachDropCountsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type udpSocket struct {
			cookie uint64
			drops  uint32
		}
		var (
			tracker          Tracker
			dumped           Table
			awaitsHook       bool
			dropped, counted uint64
			open             = map[uint32]*udpSocket{1: {drops: math.MaxUint32 - 3}}
			noted, taken     = make(map[uint32]udpSocketDrops), make(map[uint32]uint32)
			nextInode        = uint32(2)
		)
		dump := func() {
			dumped = Table{Source: SockDiag}
			for _, inode := range slices.Sorted(maps.Keys(open)) {
				open[inode].cookie = uint64(inode) + 100
				s := Socket{Protocol: UDP, Cookie: open[inode].cookie, Inode: inode}
				s.Counts.set(Drops, uint64(open[inode].drops))
				dumped.Sockets = append(dumped.Sockets, s)
			}
		}
		take := func() {
			var overflows []Overflow
			for inode, entry := range noted {
				overflows = append(overflows, Overflow{inode, entry})
				if last, found := taken[inode]; found && last == entry.Last {
					delete(noted, inode)
				}
				taken[inode] = entry.Last
			}
			namespaces := []Namespace{{Namespace: netns.Namespace{ID: 1}, Tables: [Protocols]Table{UDP: dumped}}}
			tracker.Advance(namespaces, func(*Socket) string { return "" }, func(o *Observation) { counted += o.Risen.Of(Drops).OrZero() })
			tracker.CountOverflows(overflows, func(_ *Overflow, risen Counts, _ optional.Value[string]) { counted += risen.Of(Drops).OrZero() })
		}
		anyOpen := func(t *rapid.T) uint32 {
			if len(open) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(slices.Sorted(maps.Keys(open))).Draw(t, "inode")
		}
		dump()
		take()
		t.Repeat(map[string]func(*rapid.T){
			"open":  func(*rapid.T) { open[nextInode] = new(udpSocket); nextInode++ },
			"close": func(t *rapid.T) { delete(open, anyOpen(t)) },
			"drop": func(t *rapid.T) {
				inode := anyOpen(t)
				s := open[inode]
				entry, found := noted[inode]
				if !found {
					entry.First = s.drops
				}
				s.drops++
				dropped++
				entry.Cookie, entry.Last = s.cookie, s.drops
				noted[inode] = entry
			},
			"read": func(t *rapid.T) {
				if awaitsHook = !awaitsHook; awaitsHook {
					if dumped = (Table{}); rapid.Bool().Draw(t, "the table can be read") {
						dump()
					}
					return
				}
				take()
				require.Equal(t, dropped, counted)
			},
		})
	})
}
