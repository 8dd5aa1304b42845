//go:build linux

package descriptor

// FileSet counts each file once. The zero FileSet cannot be added to.
type FileSet map[FileID]uint64

// Add adds the files of a table.
func (s FileSet) Add(t *Table) {
	for _, file := range t.Files {
		s[file.FileID] = max(s[file.FileID], file.DeletedBytes)
	}
}

// DeletedBytes is the storage that the deleted ones hold.
func (s FileSet) DeletedBytes() (sum uint64) {
	for _, size := range s {
		sum += size
	}
	return sum
}
