//go:build linux

package kernelfile

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Held keeps the files of one cgroup open between readings: opening and closing
// one costs more than reading it.
type Held struct {
	// Room must be set before Holding. It is how many more files may be held, here or wherever it is shared.
	Room  *int
	files []heldFile
}

type heldFile struct {
	name string
	fd   int
}

// Holding returns a Dir that reads through held, which must only ever be used with the same directory.
func (d Dir) Holding(held *Held) Dir {
	d.held = held
	return d
}

// Release closes the files, and gives back their room.
func (h *Held) Release() {
	for len(h.files) > 0 {
		h.drop(len(h.files) - 1)
	}
}

func (h *Held) drop(i int) {
	_ = unix.Close(h.files[i].fd) // nothing was written, so nothing can be lost
	h.files = slices.Delete(h.files, i, i+1)
	*h.Room++
}

// reread reports false if the file is not held, or no longer: that of a
// controller which was turned off stays dead when it is turned on again.
func (d Dir) reread(name string, buffer []byte) (size int, ok bool) {
	if d.held == nil {
		return 0, false
	}
	i := slices.IndexFunc(d.held.files, func(file heldFile) bool { return file.name == name })
	if i < 0 {
		return 0, false
	}
	size, err := uninterrupted(func() (int, error) { return unix.Pread(d.held.files[i].fd, buffer, 0) })
	if err != nil {
		d.held.drop(i)
	}
	return size, err == nil
}

// hold reports whether it has taken over fd.
func (d Dir) hold(name string, fd int) bool {
	if d.held == nil || *d.held.Room <= 0 {
		return false
	}
	d.held.files = append(d.held.files, heldFile{name, fd})
	*d.held.Room--
	return true
}
