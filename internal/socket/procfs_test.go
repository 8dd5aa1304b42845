//go:build linux

package socket

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/kernelwatch/kernelwatch/internal/health"
	"github.com/kernelwatch/kernelwatch/internal/netns"
	"github.com/kernelwatch/kernelwatch/internal/optional"
)

func TestOddUnixNamesCostNoRow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := bytes.NewBufferString("Num       RefCount Protocol Flags    Type St Inode Path\n")
		var want, got []uint32
		for _, inode := range rapid.SliceOf(rapid.Uint32()).Draw(t, "inodes") {
			fmt.Fprintf(list, "0000000000000000: 00000002 00000000 00010000 0001 01 %5d %s\n", inode, rapid.StringMatching(`[@a1 \n]{0,30}`).Draw(t, "name"))
			if inode != 0 {
				want = append(want, inode)
			}
		}
		require.NoError(t, parseUnixList(list, func(s *Socket) { got = append(got, s.Inode) }))
		require.Equal(t, want, got)
	})
}

// inetListIn reads list as a namespace's net/tcp.
func inetListIn(t require.TestingT, dir string, list []byte) (sockets []Socket, err error) {
	require.NoError(t, os.MkdirAll(dir+"/net", 0o755))
	require.NoError(t, os.WriteFile(dir+"/net/tcp", append([]byte("heading\n"), list...), 0o600))
	files, err := procfs.NewFS(dir)
	require.NoError(t, err)
	err = table{TCP, unix.AF_INET}.readFile(netns.Window{Files: files}, func(s *Socket) { sockets = append(sockets, *s) })
	return sockets, err
}

const inetRow = "0: 0100007F:%04X 00000000:0000 %02X 00000000:%08X 00:00000000 00000000 0 0 %d 1 0000000000000000 100 0 0 10 0\n"

func TestInetListIsReadBack(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		port, unread, inode := rapid.Uint16().Draw(t, "port"), rapid.Uint32().Draw(t, "unread"), rapid.Uint32().Draw(t, "inode")
		sockets, err := inetListIn(t, dir, fmt.Appendf(nil, inetRow, port, int(Listen), unread, inode))
		require.NoError(t, err)
		require.Equal(t, []Socket{{
			Protocol: TCP, State: Listen, Inode: inode, Unread: optional.Of(unread),
			Local: Endpoint{netip.MustParseAddr("127.0.0.1").As16(), port}, Remote: Endpoint{netip.IPv4Unspecified().As16(), 0},
		}}, sockets)
	})
}

func FuzzInetList(f *testing.F) {
	dir := f.TempDir()
	f.Add(fmt.Appendf(nil, inetRow, 80, int(Listen), 1, 7))
	f.Add(fmt.Appendf(nil, inetRow, 80, 0xff, 1, 7))
	f.Fuzz(func(t *testing.T, list []byte) {
		sockets, err := inetListIn(t, dir, list)
		assert.Contains(t, []health.Reason{health.None, health.Malformed}, health.ReasonOf(err))
		var summary Summary
		for i := range sockets {
			summary.Add(&sockets[i], &sockets[i].Counts)
		}
		assert.LessOrEqual(t, summary.Sockets[TCP], bytes.Count(list, []byte("\n"))+1)
	})
}

func FuzzParseUnixList(f *testing.F) {
	f.Add([]byte("00: 2 0 0 1 01 7 @a\nb\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		rows := 0
		_ = parseUnixList(bytes.NewReader(data), func(*Socket) { rows++ }) // a line may be too long
		assert.LessOrEqual(t, rows, bytes.Count(data, []byte(":")))
	})
}
