//go:build unix

package conformance

import (
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// limitDescriptors leaves the process room for 64 more, until the case ends.
func (x *trial) limitDescriptors() {
	var old syscall.Rlimit
	require.NoError(x, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old))
	low := old
	lowerTo(&low.Cur, slices.Max(openDescriptors())+64)
	require.NoError(x, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &low))
	x.cleanup(func() { assert.NoError(x, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old)) })
}

// lowerTo suits a limit's type, which is signed on some systems.
func lowerTo[T int64 | uint64](limit *T, value int) { *limit = min(*limit, T(value)) }

// A hoard is descriptors that are held only to use them up.
type hoard []int

func (h *hoard) fill(x *trial, original *os.File) {
	for {
		fd, err := syscall.Dup(int(original.Fd()))
		if err != nil {
			require.ErrorIs(x, err, syscall.EMFILE)
			return
		}
		*h = append(*h, fd)
	}
}

func (h *hoard) free(count int) {
	for _, fd := range (*h)[len(*h)-count:] {
		_ = syscall.Close(fd) // a duplicate has nothing to flush
	}
	*h = (*h)[:len(*h)-count]
}

func descriptorExhaustion(x *trial) {
	original, other, err := os.Pipe()
	require.NoError(x, err)
	x.closeAtEnd(original)
	x.closeAtEnd(other)
	// First, since io_uring notes the limit when it is asked to accept.
	x.limitDescriptors()
	g := x.group()
	s := x.serve(g, with(echo()))
	_, veteran := s.connect()
	var held hoard
	x.cleanup(func() { held.free(len(held)) })

	// With room to spare it is connections that use up the last descriptors, and
	// with none it is files.
	for _, room := range []int{12, 0} {
		failures := g.Stats().AcceptErrors
		held.fill(x, original)
		held.free(room)
		var clients []*peer
		x.eventually(func() bool {
			conn, err := net.DialTimeout("tcp", s.Addr().String(), x.scaled(patience))
			if err == nil {
				clients = append(clients, x.newPeer(conn))
				x.linger()
			} else if assert.ErrorIs(x, err, syscall.EMFILE) {
				held.free(min(1, len(held))) // enough to dial, but not to accept
			}
			return g.Stats().AcceptErrors > failures
		}, "Stats.AcceptErrors to report that descriptors ran out")

		failures, start := g.Stats().AcceptErrors, time.Now()
		veteran.ping()
		x.linger()
		require.LessOrEqual(x, g.Stats().AcceptErrors-failures, 2+time.Since(start).Milliseconds(), "expected retries at least a millisecond apart")

		held.free(len(held))
		for _, client := range clients {
			// Some kernels drop a connection that they could not hand over.
			_ = client.SetDeadline(x.deadline())
			_, writeErr := client.Write([]byte("?"))
			_, readErr := client.Read(make([]byte, 1))
			require.False(x, isTimeout(errors.Join(writeErr, readErr)), "expected a connection that waited to be served or closed")
			client.hangUp()
		}
		x.eventually(func() bool { return g.Stats().Channels == 1 }, "the clients' channels to close")
		newcomer := x.dialRaw(s.Addr())
		newcomer.ping()
		newcomer.hangUp()
		x.eventually(func() bool { return g.Stats().Channels == 1 }, "the new client's channel to close")
	}
	require.NotZero(x, x.log.count(syscall.EMFILE.Error()), "expected the log to name the cause")
	require.LessOrEqual(x, x.log.count(""), 3, "log lines")
	x.idles(g, "once descriptors are back")
}
