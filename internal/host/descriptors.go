//go:build linux

package host

import "syscall"

// DescriptorShare is one part in so many of the collector's limit on descriptors,
// and at most most. Whatever holds files open takes a share, so that reads still find one.
func DescriptorShare(parts, most uint64) int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it cannot fail
	return int(min(limit.Cur/parts, most))
}
