//go:build linux

package vmtest

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Program is an executable for a guest.
type Program struct {
	Name string
	// Path builds or finds it on the host.
	Path func(t *testing.T, arch Arch) string
}

// File is a file or a tree for a guest. A tree is merged into what is there.
type File struct {
	// To is its path in the guest.
	To string
	// From builds or finds it on the host.
	From func(t *testing.T, arch Arch) string
}

// HostFile is a file or a tree that is already on the host.
func HostFile(to, from string) File {
	return File{To: to, From: func(*testing.T, Arch) string { return from }}
}

// DebianProgram is a program of a package in Debian 12.
func DebianProgram(pkg, name string) Program {
	return Program{Name: name, Path: func(t *testing.T, arch Arch) string {
		dir := cached(t, pkg, arch, func(dir string) { openSuite(t, "bookworm", arch).unpack(t, dir, pkg) })
		return firstMatch(t, dir, "bin/"+name, "sbin/"+name, "usr/bin/"+name, "usr/sbin/"+name)
	}}
}

// BuiltProgram is one of the project's own, as make builds it.
func BuiltProgram(name string) Program {
	return Program{Name: name, Path: func(t *testing.T, arch Arch) string {
		dir, target := "bin", "build"
		if arch != hostArch {
			dir, target = "bin/static-"+string(arch), "static-"+string(arch)
		}
		path := filepath.Join(filepath.Dir(run(t, "", "go", "env", "GOMOD")), dir, name)
		require.FileExists(t, path, "run make %s", target)
		return path
	}}
}

// CProgram is compiled from one file, as a static executable.
func CProgram(name, source string) Program {
	return Program{Name: name, Path: func(t *testing.T, arch Arch) string {
		path := filepath.Join(t.TempDir(), name)
		run(t, "", platforms[arch].compiler, "-static", "-pthread", "-O1", "-Wall", "-Werror", "-o", path, source)
		return path
	}}
}

var busybox = DebianProgram("busybox-static", "busybox")

func hostBusybox(t *testing.T) string {
	return busybox.Path(t, hostArch)
}
