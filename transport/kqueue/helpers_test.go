//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// patience is how long to wait for what must happen.
var patience = testenv.Scaled(5 * time.Second)

// uninterrupted repeats a call that a signal has cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != unix.EINTR {
			return n, err
		}
	}
}

// A socket is closed through its kernel, by the end of the test at the latest.
type socket struct {
	t      *testing.T
	kernel kevent.Kernel
	fd     int
	closed bool
}

func own(t *testing.T, kernel kevent.Kernel, fd int) *socket {
	s := &socket{t: t, kernel: kernel, fd: fd}
	t.Cleanup(s.close)
	return s
}

func newSocket(t *testing.T, kernel kevent.Kernel) *socket {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	return own(t, kernel, fd)
}

func listen(t *testing.T, kernel kevent.Kernel) *socket {
	s := newSocket(t, kernel)
	require.NoError(t, unix.Bind(s.fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, unix.Listen(s.fd, 8))
	return s
}

func (s *socket) dial() *socket {
	address, err := unix.Getsockname(s.fd)
	require.NoError(s.t, err)
	client := newSocket(s.t, s.kernel)
	require.NoError(s.t, unix.SetNonblock(client.fd, true))
	if err := unix.Connect(client.fd, address); err != unix.EINPROGRESS {
		require.NoError(s.t, err)
	}
	client.await(unix.POLLOUT)
	return client
}

// connect returns the non-blocking ends of a loopback TCP connection.
func connect(t *testing.T, kernel kevent.Kernel) (local, peer *socket) {
	listener := listen(t, kernel)
	defer listener.close()
	peer = listener.dial()
	listener.await(unix.POLLIN)
	fd, err := uninterrupted(func() (int, error) {
		fd, _, err := unix.Accept(listener.fd)
		return fd, err
	})
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(fd, true))
	return own(t, kernel, fd), peer
}

// await asks poll, so that it does not depend on what is being tested.
func (s *socket) await(events int16) {
	s.t.Helper()
	n, err := uninterrupted(func() (int, error) {
		return unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, int(patience.Milliseconds()))
	})
	require.NoError(s.t, err)
	require.Equal(s.t, 1, n, "the socket never became ready")
}

// sendTo returns once the other end has something to read.
func (s *socket) sendTo(other *socket, text string) {
	n, err := unix.Write(s.fd, []byte(text))
	require.NoError(s.t, err)
	require.Equal(s.t, len(text), n)
	other.await(unix.POLLIN)
}

func (s *socket) read() (string, error) {
	var buffer [64]byte
	n, err := unix.Read(s.fd, buffer[:])
	return string(buffer[:max(n, 0)]), err
}

func (s *socket) reset() {
	require.NoError(s.t, unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	s.close()
}

func (s *socket) close() {
	if !s.closed {
		s.closed = true
		_ = s.kernel.Close(s.fd) // FreeBSD may report a reset
	}
}

func (s *socket) change(filter, flags int) kevent.Event { return kevent.Change(s.fd, filter, flags) }

// A queue is a bare kqueue.
type queue struct{ *socket }

func newQueue(t *testing.T, kernel kevent.Kernel) queue {
	fd, err := kernel.Kqueue()
	require.NoError(t, err)
	unix.CloseOnExec(fd)
	return queue{own(t, kernel, fd)}
}

func (q queue) call(slots int, timeout time.Duration, changes ...kevent.Event) ([]kevent.Event, error) {
	events, limit := make([]kevent.Event, slots), unix.NsecToTimespec(int64(timeout))
	n, err := uninterrupted(func() (int, error) {
		defer func() { changes = nil }()
		return q.kernel.Kevent(q.fd, changes, events, &limit)
	})
	return events[:max(n, 0)], err
}

func (q queue) try(changes ...kevent.Event) error {
	_, err := q.call(0, 0, changes...)
	return err
}

func (q queue) apply(changes ...kevent.Event) {
	q.t.Helper()
	require.NoError(q.t, q.try(changes...))
}

func (q queue) poll() []kevent.Event {
	q.t.Helper()
	events, err := q.call(8, 0)
	require.NoError(q.t, err)
	return events
}

// next waits for an event of a filter that has all the flags.
func (q queue) next(filter, flags int) kevent.Event {
	q.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		events, err := q.call(8, patience)
		require.NoError(q.t, err)
		for _, event := range events {
			if int(event.Filter) == filter && int(event.Flags)&flags == flags {
				return event
			}
		}
	}
	require.FailNow(q.t, "no event", "filter %d, flags %#x", filter, flags)
	return kevent.Event{}
}
