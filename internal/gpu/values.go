//go:build linux && cgo

package gpu

import "github.com/kernelwatch/kernelwatch/internal/optional"

// NVML gives all ones for a value that it does not have, and NVIDIA's other
// tools use the top sixteen of the signed type.
const (
	firstSmallSentinel = 0x7ffffff0
	firstLargeSentinel = 0x7ffffffffffffff0
)

// valid32 drops the sentinels of 32 bits.
func valid32(value optional.Value[uint32]) optional.Value[uint64] {
	if number, ok := value.Get(); ok && number < firstSmallSentinel {
		return optional.Of(uint64(number))
	}
	return optional.Value[uint64]{}
}

// valid64 drops the sentinels of 64 bits.
func valid64(value optional.Value[uint64]) optional.Value[uint64] {
	if value.OrZero() >= firstLargeSentinel {
		return optional.Value[uint64]{}
	}
	return value
}

func thousandths(value optional.Value[uint64]) optional.Value[float64] {
	if number, ok := value.Get(); ok {
		return optional.Of(float64(number) / 1000)
	}
	return optional.Value[float64]{}
}

func share(percent uint32) optional.Value[float64] {
	if percent > 100 {
		return optional.Value[float64]{}
	}
	return optional.Of(float64(percent) / 100)
}

// degrees drops what a missing sensor reads: nothing, or a byte of ones.
func degrees(value optional.Value[uint64]) optional.Value[float64] {
	if celsius := value.OrZero(); celsius > 0 && celsius < 255 {
		return optional.Of(float64(celsius))
	}
	return optional.Value[float64]{}
}
