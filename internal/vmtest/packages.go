//go:build linux

package vmtest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// DebianPackages is the files of packages in Debian 12, and of all that they
// depend on. Their scripts are not run.
func DebianPackages(names ...string) File {
	return File{To: "/", From: func(t *testing.T, arch Arch) string {
		return cached(t, "tree-"+strings.Join(names, "+"), arch, func(dir string) {
			suite := openSuite(t, "bookworm", arch)
			var needed []string
			for line := range strings.Lines(suite.apt(t, "apt-get", append([]string{"install", "--simulate", "--no-install-recommends"}, names...)...)) {
				if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "Inst" {
					needed = append(needed, fields[1])
				}
			}
			suite.unpack(t, dir, needed...)
			// A guest keeps its files in memory.
			for _, pattern := range []string{"usr/share/doc", "usr/share/man", "usr/share/locale", "usr/lib/*/gconv"} {
				unread, _ := filepath.Glob(filepath.Join(dir, pattern))
				for _, path := range unread {
					require.NoError(t, os.RemoveAll(path))
				}
			}
		})
	}}
}
