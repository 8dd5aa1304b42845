package cgroup

import (
	"cmp"
	"iter"
	"path"
)

// Lineage yields a cgroup and then its ancestors. One that is unknown, "", is still somewhere below the root.
func Lineage(cgroupPath string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for level := cmp.Or(cgroupPath, "/"); yield(level) && level != path.Dir(level); {
			level = path.Dir(level)
		}
	}
}
