// Package state keeps unsent records, the positions in the kernel log, recent events,
// the history of memory and the names of pods in a directory.
//
// It does without the file_storage extension, which stops the collector's start
// when its directory cannot be made, and crashes it when a file is damaged.
package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/component"

	"github.com/kernelwatch/kernelwatch/internal/health"
)

// Dir is one component's part of a state directory. It need not exist or be
// writable: every method then says so, and works again once that is mended.
type Dir struct {
	root, path string
	id         component.ID
	onDamage   func(error)
}

// New returns the component's directory below root, and touches nothing yet.
// onDamage is told of each damaged file, and of where it was put.
func New(root string, id component.ID, onDamage func(error)) *Dir {
	name := id.Type().String()
	if id.Name() != "" {
		name += "-" + url.QueryEscape(id.Name())
	}
	return &Dir{root: root, path: filepath.Join(root, name), id: id, onDamage: onDamage}
}

// Check returns why a record could not be stored now, or nil.
func (d *Dir) Check() error {
	file, err := d.createTemp()
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	// Some file systems keep a smaller file in its inode, even when they are full.
	_, err = file.Write(make([]byte, blockSize))
	return errors.Join(err, file.Close())
}

const (
	// blockSize is the least that a file takes on most file systems.
	blockSize   = 4096
	tempPattern = "*.tmp"
)

func (d *Dir) createTemp() (*os.File, error) {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return nil, err
	}
	return os.CreateTemp(d.path, tempPattern)
}

// create makes a file that is whole or absent after a crash or a reset of the host.
func (d *Dir) create(name string, data []byte) error {
	file, err := d.createTemp()
	if err != nil {
		return err
	}
	if err = writeAndClose(file, data); err == nil {
		err = os.Rename(file.Name(), filepath.Join(d.path, name))
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	// The file is in place whatever happens here, and not every system can sync a directory.
	if dir, err := os.Open(d.path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

func writeAndClose(file *os.File, data []byte) error {
	_, err := file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// Get returns the value that Set stored, or nil if there is none.
func (d *Dir) Get(key string) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(d.path, key))
	if isAbsent(err) {
		return d.getVersion1(key)
	}
	return value, err
}

// Set stores a JSON value. It is padded with spaces and written over the one
// before, because that still works on a full disk, and one sector is written whole.
func (d *Dir) Set(key string, value []byte) error {
	const sectorSize = 512
	padded := append(bytes.Clone(value), bytes.Repeat([]byte{' '}, max(sectorSize-len(value), 0))...)
	path := filepath.Join(d.path, key)
	if info, err := os.Stat(path); err != nil || info.Size() != int64(len(padded)) {
		return d.create(key, padded)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return writeAndClose(file, padded)
}

// Replace is Set for a value of any size. It needs room on the disk for a second copy.
func (d *Dir) Replace(key string, value []byte) error {
	return d.create(key, value)
}

// Load is Get for a key that version 1 of the directory did not have.
func (d *Dir) Load(key string) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(d.path, key))
	if isAbsent(err) {
		return nil, nil
	}
	return value, err
}

// Delete removes a value, if there is one.
func (d *Dir) Delete(key string) error {
	if err := os.Remove(filepath.Join(d.path, key)); !isAbsent(err) {
		return err
	}
	return nil
}

// SetAside keeps a value that cannot be parsed under another name.
func (d *Dir) SetAside(key string, damage error) {
	d.setAside(filepath.Join(d.path, key), damage)
}

func (d *Dir) setAside(path string, damage error) {
	aside := path + "." + time.Now().UTC().Format("20060102T150405.000Z") + ".damaged"
	outcome := "it was set aside as " + aside
	if err := os.Rename(path, aside); err != nil {
		outcome = fmt.Sprintf("it is left as it is (%v)", errors.Unwrap(err))
	}
	d.onDamage(health.Errorf(health.Malformed, "%s is damaged (%v); %s", path, damage, outcome))
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
