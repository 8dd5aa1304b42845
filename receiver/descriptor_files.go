//go:build linux

package receiver

import (
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/kernelwatch/kernelwatch/internal/cgroup"
	"github.com/kernelwatch/kernelwatch/internal/descriptor"
)

type filePoints struct {
	open, deleted func(pcommon.Timestamp, int64)
}

// record leaves out a set that is nil, of which nothing was read.
func (p filePoints) record(now pcommon.Timestamp, files descriptor.FileSet) {
	if files != nil {
		p.open(now, int64(len(files)))
		p.deleted(now, int64(files.DeletedBytes()))
	}
}

func withFiles(files descriptor.FileSet, table *descriptor.Table) descriptor.FileSet {
	if files == nil {
		files = make(descriptor.FileSet)
	}
	files.Add(table)
	return files
}

// emitFiles gives the points of the host and the cgroups, and adds to the holdings.
func (t *descriptorTally) emitFiles() {
	r, b := t.reading, t.reading.builder
	var all descriptor.FileSet
	byCgroup := make(map[string]descriptor.FileSet)
	for p, table := range t.owners.tables {
		all = withFiles(all, table)
		t.each(p, func(h *holding) { h.files = withFiles(h.files, table) })
		if r.outputs.cgroupFiles {
			for level := range cgroup.Lineage(p.Cgroup) {
				byCgroup[level] = withFiles(byCgroup[level], table)
			}
		}
	}
	filePoints{b.RecordSystemFilesystemOpenFileCountDataPoint, b.RecordSystemFilesystemDeletedFileUsageDataPoint}.record(r.timestamp, all)
	emit(b, r.resources.ofHost(), r.shared.host.BootTime)
	for i := range r.snapshot.Cgroups {
		if group := &r.snapshot.Cgroups[i]; byCgroup[group.Path] != nil {
			filePoints{b.RecordCgroupFilesystemOpenFileCountDataPoint, b.RecordCgroupFilesystemDeletedFileUsageDataPoint}.record(r.timestamp, byCgroup[group.Path])
			emit(b, r.resources.ofCgroup(group.Path), group.Since)
		}
	}
}
