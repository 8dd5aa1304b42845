package kallsyms

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// symbolsInBlock is the most that one lookup decodes.
const symbolsInBlock = 32

// blocks are symbols in the order of their addresses. Each is kept as its
// difference from the one before, which takes under half of the memory.
type blocks []block

type block struct {
	first uint64
	// entries has for each symbol a varint for the rise of its address, a byte
	// for how much of its name is like the last, a byte for the size of the rest, and that rest.
	entries []byte
}

// pack takes sorted symbols, with names of at most keptNameBytes.
func pack(symbols []symbol, names []byte) blocks {
	packed := make(blocks, 0, len(symbols)/symbolsInBlock+1)
	var entries []byte
	for chunk := range slices.Chunk(symbols, symbolsInBlock) {
		entries = entries[:0]
		lastAddress, lastName := chunk[0].address, []byte(nil)
		for _, s := range chunk {
			name, shared := names[s.nameStart:s.nameEnd], 0
			for shared < min(len(name), len(lastName)) && name[shared] == lastName[shared] {
				shared++
			}
			entries = binary.AppendUvarint(entries, s.address-lastAddress)
			entries = append(append(entries, byte(shared), byte(len(name)-shared)), name[shared:]...)
			lastAddress, lastName = s.address, name
		}
		packed = append(packed, block{chunk[0].address, slices.Clone(entries)})
	}
	return packed
}

// find returns the last symbol that starts at or before address. Where there is none, the name is empty.
func (b blocks) find(address uint64) (start uint64, name string) {
	after, _ := slices.BinarySearchFunc(b, address, func(candidate block, address uint64) int {
		return cmp.Or(cmp.Compare(candidate.first, address), -1)
	})
	if after == 0 {
		return 0, ""
	}
	start, found := b[after-1].first, make([]byte, 0, keptNameBytes)
	for entries := b[after-1].entries; len(entries) > 0; {
		rise, size := binary.Uvarint(entries)
		if start+rise > address {
			break
		}
		shared, rest := entries[size], entries[size+2:][:entries[size+1]]
		start, found = start+rise, append(found[:shared], rest...)
		entries = entries[size+2+len(rest):]
	}
	return start, string(found)
}
