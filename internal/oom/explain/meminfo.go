//go:build linux

package explain

import (
	"github.com/kernelwatch/kernelwatch/internal/host"
	"github.com/kernelwatch/kernelwatch/internal/kernelfile"
)

// hostMemory is in bytes. total and used are without the pool of huge pages.
type hostMemory struct {
	total, used, hugePages uint64
	swap                   swapSpace
}

type swapSpace struct {
	total, free uint64
}

// readHostMemory runs every second, so it parses only the lines that it needs.
func readHostMemory(reader *kernelfile.Reader, h *host.Host) (hostMemory, error) {
	return kernelfile.Parse(reader, kernelfile.WorkingDir, h.Path("proc/meminfo"), parseHostMemory)
}

// parseHostMemory counts as used what is not available: a host's page cache is nearly always full.
func parseHostMemory(data []byte) (hostMemory, error) {
	var k [4]uint64
	err := kernelfile.LookupAll(data, []string{"MemTotal", "MemAvailable", "SwapTotal", "SwapFree"}, k[:])
	huge, _ := kernelfile.Lookup(data, "Hugetlb") // a kernel may be built without
	total := k[0] - min(huge, k[0])
	return hostMemory{total: total << 10, used: (total - min(k[1], total)) << 10, hugePages: huge << 10, swap: swapSpace{k[2] << 10, k[3] << 10}}, err
}
