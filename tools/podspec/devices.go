package main

import (
	"io/fs"
	"os"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// hostDevices are the character devices directly in /dev. A privileged
// container gets a copy of those that exist when it starts.
func hostDevices() (devices []oci.LinuxDevice, err error) {
	entries, err := os.ReadDir("/dev")
	for _, entry := range entries {
		if entry.Type()&fs.ModeCharDevice == 0 || entry.Name() == "console" || entry.Name() == "ptmx" {
			continue
		}
		path := "/dev/" + entry.Name()
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		devices = append(devices, oci.LinuxDevice{
			Path: path, Type: "c", Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)), FileMode: new(fs.FileMode(stat.Mode).Perm()),
		})
	}
	return devices, err
}
