//go:build linux

package vmtest

import (
	"bytes"
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// kernelSources say where Debian has each series. A package's name is its
// prefix and the kernel's release; the first holds the image.
var kernelSources = map[string]struct {
	suite    string
	prefixes []string
}{
	"5.10": {"bullseye", []string{"linux-image-"}},
	"6.1":  {"bookworm", []string{"linux-image-"}},
	"6.12": {"bookworm-security", []string{"linux-image-"}},
	"7.3":  {"trixie-backports", []string{"linux-binary-", "linux-modules-"}},
}

// kernel is an unpacked Debian cloud kernel.
type kernel struct {
	release, image, modules string
}

func fetchKernel(t *testing.T, machine Machine) kernel {
	series := machine.Series
	source, known := kernelSources[series]
	require.True(t, known, "no kernel of series %s", series)
	dir := cached(t, "linux-"+series, machine.Arch, func(dir string) {
		suite := openSuite(t, source.suite, machine.Arch)
		release := newestRelease(suite.packages(t, "linux-"), source.prefixes, series, machine.Arch)
		require.NotEmpty(t, release, "%s has no cloud kernel of series %s", source.suite, series)
		var packages []string
		for _, prefix := range source.prefixes {
			packages = append(packages, prefix+release)
		}
		suite.unpack(t, dir, packages...)
	})
	modules := firstMatch(t, dir, "lib/modules/*", "usr/lib/modules/*")
	return kernel{release: filepath.Base(modules), image: firstMatch(t, dir, "boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz"), modules: modules}
}

// newestRelease returns the newest release of a series that has a package for every prefix.
func newestRelease(packages, prefixes []string, series string, arch Arch) string {
	var releases []string
	for _, name := range packages {
		release, isImage := strings.CutPrefix(name, prefixes[0])
		complete := !slices.ContainsFunc(prefixes, func(prefix string) bool { return !slices.Contains(packages, prefix+release) })
		if isImage && complete && strings.HasPrefix(release, series+".") && strings.HasSuffix(release, "-cloud-"+string(arch)) {
			releases = append(releases, release)
		}
	}
	if releases == nil {
		return ""
	}
	return slices.MaxFunc(releases, func(a, b string) int { return slices.Compare(numbersIn(a), numbersIn(b)) })
}

var digits = regexp.MustCompile(`\d+`)

func numbersIn(release string) (numbers []int) {
	for _, field := range digits.FindAllString(release, -1) {
		number, _ := strconv.Atoi(field)
		numbers = append(numbers, number)
	}
	return numbers
}

func firstMatch(t *testing.T, dir string, patterns ...string) string {
	for _, pattern := range patterns {
		if matches, _ := filepath.Glob(filepath.Join(dir, pattern)); matches != nil {
			return matches[0]
		}
	}
	t.Fatalf("%s has none of %q; delete it to fetch it again", dir, patterns)
	return ""
}

type module struct {
	name   string
	object []byte
}

// loadOrder returns the modules and their dependencies, those first. A name
// with no file is taken to be built in.
func (k kernel) loadOrder(t *testing.T, names []string) []module {
	files := make(map[string]string)
	require.NoError(t, filepath.WalkDir(k.modules, func(path string, entry fs.DirEntry, err error) error {
		if name, _, isModule := strings.Cut(filepath.Base(path), ".ko"); isModule && !entry.IsDir() {
			files[strings.ReplaceAll(name, "-", "_")] = path
		}
		return err
	}))
	var order []module
	var add func(name string)
	add = func(name string) {
		name = strings.ReplaceAll(name, "-", "_")
		path, found := files[name]
		if !found {
			return
		}
		delete(files, name)
		object, err := os.ReadFile(path)
		require.NoError(t, err)
		if strings.HasSuffix(path, ".xz") {
			object = []byte(run(t, "", hostBusybox(t), "xzcat", path))
		}
		for _, dependency := range dependenciesOf(t, object) {
			add(dependency)
		}
		order = append(order, module{name, object})
	}
	for _, name := range names {
		add(name)
	}
	return order
}

// dependenciesOf reads the module itself: Debian's packages come without modules.dep.
func dependenciesOf(t *testing.T, object []byte) []string {
	file, err := elf.NewFile(bytes.NewReader(object))
	require.NoError(t, err)
	info, err := file.Section(".modinfo").Data()
	require.NoError(t, err)
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok {
			return strings.Split(list, ",")
		}
	}
	return nil
}
