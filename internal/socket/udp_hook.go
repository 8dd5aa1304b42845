//go:build linux

package socket

// -mcpu=v2 keeps out the instructions that Linux 5.10 lacks.
//go:generate bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -tags linux udp ../../bpf/udp.c -- -mcpu=v2 -Wall -Werror

import (
	"errors"
	"fmt"

	"github.com/kernelwatch/kernelwatch/internal/bpf"
	"github.com/kernelwatch/kernelwatch/internal/health"
)

// lostDrops is an item of kernelwatch.dropped.
const lostDrops = "udp_drops"

// Overflow is a UDP socket that has recently had no room for a datagram. It must pass through Tracker.CountOverflows.
type Overflow struct {
	inode uint32
	noted udpSocketDrops
}

// CgroupIDs returns the ids of the v2 cgroup in which the socket was made, and then of that cgroup's nearest ancestors.
func (o *Overflow) CgroupIDs() []uint64 {
	return append([]uint64{o.noted.CgroupId}, o.noted.Ancestors.Ids[:]...)
}

// UDPHook keeps the drops of sockets that may close before a dump sees them, with the program of bpf/udp.c.
type UDPHook struct {
	hooks *bpf.Hooks
	lost  bpf.Drops
	// taken has each socket's count at the last Take, by inode.
	taken map[uint32]uint32
}

// AttachUDPHook starts to note drops.
func AttachUDPHook(reporter health.Reporter) (*UDPHook, error) {
	spec, err := loadUdp()
	if err != nil {
		return nil, err
	}
	hooks, err := bpf.Attach(spec, nil, udpProgOnDrop)
	if err != nil {
		return nil, err
	}
	return &UDPHook{hooks: hooks, lost: bpf.NewDrops(reporter)}, nil
}

// Close detaches the program.
func (h *UDPHook) Close() {
	h.hooks.Close()
}

// Take returns the sockets that have dropped a datagram since the call before the last. It must follow the dump.
func (h *UDPHook) Take() (overflows []Overflow, _ error) {
	h.lost.Update(lostDrops, h.hooks.Counter(udpVarLostDrops))
	sockets, before := h.hooks.Maps[udpMapSockets], h.taken
	h.taken = make(map[uint32]uint32, len(before))
	err := bpf.Each(sockets, func(inode *uint32, noted *udpSocketDrops) {
		overflows = append(overflows, Overflow{*inode, *noted})
	})
	for i := range overflows {
		o := &overflows[i]
		if last, found := before[o.inode]; found && last == o.noted.Last {
			err = errors.Join(err, sockets.Delete(&o.inode))
		} else {
			h.taken[o.inode] = o.noted.Last
		}
	}
	if err != nil {
		err = fmt.Errorf("read the drops of UDP sockets: %w", err)
	}
	return overflows, err
}
