//go:build linux

package vmtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The variables that override where packages come from and go.
const (
	mirrorVariable         = "KERNELWATCH_DEBIAN_MIRROR"
	securityMirrorVariable = "KERNELWATCH_DEBIAN_SECURITY_MIRROR"
	cacheVariable          = "KERNELWATCH_VM_CACHE"
)

// suite is a private apt for one Debian suite. It needs no root, and changes nothing on the host.
type suite struct {
	dir     string
	options []string
}

func openSuite(t *testing.T, name string, arch Arch) suite {
	dir := t.TempDir()
	source := fmt.Sprintf("deb [arch=%s signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] %s %s main\n", arch, mirrorOf(t, name), name)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "sources.list"), []byte(source), 0o600))
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "lists/partial"), 0o755))
	s := suite{dir: dir, options: []string{
		"-o", "Dir::Etc::SourceList=" + dir + "/sources.list", "-o", "Dir::Etc::SourceParts=" + dir + "/none",
		"-o", "Dir::State::Lists=" + dir + "/lists", "-o", "Dir::State::Status=/dev/null", "-o", "Dir::Cache=" + dir,
		"-o", "APT::Architecture=" + string(arch), "-o", "APT::Architectures=" + string(arch), "-o", "Acquire::Retries=3",
	}}
	s.apt(t, "apt-get", "update", "--error-on=any")
	return s
}

// mirrorOf takes the mirror from a variable, or else from the host's own apt.
func mirrorOf(t *testing.T, suite string) string {
	variable, label := mirrorVariable, "Debian"
	if strings.HasSuffix(suite, "-security") {
		variable, label = securityMirrorVariable, "Debian-Security"
	}
	mirror := os.Getenv(variable)
	if mirror == "" {
		mirror, _, _ = strings.Cut(run(t, "", "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: "+label), "\n")
	}
	require.NotEmpty(t, mirror, "apt knows no %s mirror; run apt-get update, or set %s", label, variable)
	return mirror
}

func (s suite) apt(t *testing.T, program string, args ...string) string {
	t.Helper()
	return run(t, s.dir, program, append(args, s.options...)...)
}

func (s suite) packages(t *testing.T, prefix string) []string {
	return strings.Fields(s.apt(t, "apt-cache", "pkgnames", prefix))
}

func (s suite) unpack(t *testing.T, into string, packages ...string) {
	s.apt(t, "apt-get", append([]string{"download"}, packages...)...)
	archives, err := filepath.Glob(filepath.Join(s.dir, "*.deb"))
	require.NoError(t, err)
	for _, archive := range archives {
		run(t, "", "dpkg-deb", "--extract", archive, into)
	}
}

// cached returns a directory of the cache, and has it filled if it is not there.
func cached(t *testing.T, name string, arch Arch, fill func(dir string)) string {
	name += "-" + string(arch)
	userCache, _ := os.UserCacheDir()
	cache := cmp.Or(os.Getenv(cacheVariable), filepath.Join(cmp.Or(userCache, os.TempDir()), "kernelwatch-vmtest"))
	dir := filepath.Join(cache, name)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	require.NoError(t, os.MkdirAll(cache, 0o755))
	// It appears whole or not at all, even if two tests fetch it at once.
	partial, err := os.MkdirTemp(cache, name+".partial") //nolint:usetesting // a rename cannot leave its file system
	require.NoError(t, err)
	defer os.RemoveAll(partial)
	fill(partial)
	if err := os.Rename(partial, dir); err != nil {
		require.DirExists(t, dir, err)
	}
	return dir
}
