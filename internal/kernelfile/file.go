//go:build linux

package kernelfile

import "golang.org/x/sys/unix"

// File is a file of one number that is held open, for what is read every second.
type File struct {
	fd int
}

// Open opens the file at path.
func Open(path string) (File, error) {
	fd, err := WorkingDir.open(path, 0)
	return File{fd}, err
}

// Number reads the file. It fails once the file's cgroup has been removed.
func (f File) Number() (uint64, error) {
	var buffer [32]byte
	size, err := uninterrupted(func() (int, error) { return unix.Pread(f.fd, buffer[:], 0) })
	if err != nil {
		return 0, err
	}
	return ParseUint(buffer[:size])
}

// Close releases the descriptor.
func (f File) Close() {
	_ = unix.Close(f.fd) // nothing was written, so nothing can be lost
}
