// Package kallsyms names the kernel functions that addresses fall in.
package kallsyms

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/text"
)

const (
	// maxFunctionSize keeps an address in code that is not listed from taking
	// the name of whatever comes before it.
	maxFunctionSize = 64 << 10
	maxNameBytes    = 64
	// keptNameBytes is enough to tell that a name is too long.
	keptNameBytes = maxNameBytes + 1
)

// Table holds the kernel's functions. A nil Table knows none. It is loaded in
// advance, because the host may be out of memory when it is needed.
type Table struct {
	functions blocks
	// variables has those that Load was asked for.
	variables map[string]uint64
}

// symbol has its name in a list of all names.
type symbol struct {
	address            uint64
	nameStart, nameEnd uint32
}

// Load reads a kallsyms file, and keeps the addresses of the given variables.
func Load(path string, variables ...string) (*Table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parse(file, variables...)
}

// parse keeps the text symbols.
//
//	ffffffff812a4e10 t shrink_node.isra.0
//	ffffffffc0a01000 t virtblk_done	[virtio_blk]
func parse(r io.Reader, variables ...string) (*Table, error) {
	t := Table{variables: make(map[string]uint64)}
	var symbols []symbol
	var names []byte
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		hex, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		kind, name, _ := bytes.Cut(rest, []byte(" "))
		if i := slices.IndexFunc(variables, func(wanted string) bool { return wanted == string(name) }); i >= 0 {
			t.variables[variables[i]], _ = strconv.ParseUint(string(hex), 16, 64)
		}
		// The compiler's suffixes differ from build to build.
		if end := bytes.IndexAny(name, ".\t "); end >= 0 {
			name = name[:end]
		}
		if len(kind) != 1 || !bytes.ContainsAny(kind, "tTwW") || len(name) == 0 || isPadding(name) {
			continue
		}
		if address, err := strconv.ParseUint(string(hex), 16, 64); err == nil && address != 0 {
			start := len(names)
			names = append(names, name[:min(len(name), keptNameBytes)]...)
			symbols = append(symbols, symbol{address, uint32(start), uint32(len(names))})
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(symbols) == 0 {
		return nil, health.Errorf(health.Denied, "kernel addresses are hidden; CAP_SYSLOG, with kernel.kptr_restrict below 2, adds the names of stack frames")
	}
	slices.SortStableFunc(symbols, func(a, b symbol) int { return cmp.Compare(a.address, b.address) })
	t.functions = pack(symbols, names)
	return &t, nil
}

// isPadding knows the symbols for the bytes before each function, which would double the table.
func isPadding(name []byte) bool {
	return bytes.HasPrefix(name, []byte("__pfx_")) || bytes.HasPrefix(name, []byte("__cfi_"))
}

// Variable returns an address that Load was asked for, or 0. Only a kernel with CONFIG_KALLSYMS_ALL lists them.
func (t *Table) Variable(name string) uint64 {
	if t == nil {
		return 0
	}
	return t.variables[name]
}

// Name returns the clean name of the function at address, or "".
func (t *Table) Name(address uint64) string {
	if t == nil {
		return ""
	}
	start, name := t.functions.find(address)
	if address-start > maxFunctionSize {
		return ""
	}
	return text.Truncate(text.Clean(name), maxNameBytes)
}
