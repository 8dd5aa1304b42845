//go:build linux

package receiver

import (
	"path"

	"github.com/kernelwatch/kernelwatch/internal/identity"
)

// place is where a cgroup stands among the workloads.
type place struct {
	isWorkload, belowWorkload bool
	// pod and home are the paths of the nearest pod, and container or service. Either may be "".
	pod, home string
}

// places keeps those of this reading and the last. It does not ask the registry,
// which would fix the resource of a pod that still waits for its names.
type places struct {
	now, before map[string]place
}

func (ps *places) begin() {
	ps.now, ps.before = make(map[string]place, len(ps.now)), ps.now
}

func (ps *places) of(cgroupPath string) place {
	p, known := ps.now[cgroupPath]
	if known || cgroupPath == "" || cgroupPath == "/" {
		return p
	}
	if p, known = ps.before[cgroupPath]; !known {
		p = ps.of(path.Dir(cgroupPath))
		id := identity.Of(cgroupPath)
		p.isWorkload, p.belowWorkload = id.Workload, p.isWorkload || p.belowWorkload
		switch id.Kind {
		case identity.Pod:
			p.pod, p.home = cgroupPath, ""
		case identity.Container, identity.Service:
			p.home = cgroupPath
		}
	}
	ps.now[cgroupPath] = p
	return p
}
