//go:build linux

package bpf

import (
	"errors"

	"github.com/cilium/ebpf"
)

// Each visits the entries of a hash map. It reads them in batches, to spare system calls.
func Each[K, V any](table *ebpf.Map, visit func(*K, *V)) error {
	const batchSize = 512
	keys, values := make([]K, batchSize), make([]V, batchSize)
	for cursor := new(ebpf.MapBatchCursor); ; {
		read, err := table.BatchLookup(cursor, keys, values, nil)
		for i := range read {
			visit(&keys[i], &values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
