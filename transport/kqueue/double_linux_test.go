package kqueue_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/kqueue/internal/double"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

func TestDoubleReportsWhatIsNotPortable(t *testing.T) {
	for violation, commit := range map[string]func(k *double.Kernel, q queue, s *socket){
		"receipt had no slot": func(_ *double.Kernel, q queue, s *socket) {
			q.apply(s.change(read, kevent.Add|kevent.Receipt))
		},
		"does not change its EV_CLEAR": func(_ *double.Kernel, q queue, s *socket) {
			q.apply(s.change(read, kevent.Add), s.change(read, kevent.Add|kevent.Clear))
		},
		"does not enable it": func(_ *double.Kernel, q queue, s *socket) {
			q.apply(s.change(read, kevent.Add|kevent.Disable), s.change(read, kevent.Add))
		},
		"not modelled": func(_ *double.Kernel, q queue, s *socket) {
			const oneShot = 0x10
			q.apply(s.change(read, kevent.Add|oneShot))
		},
		"no EVFILT_USER": func(_ *double.Kernel, q queue, _ *socket) {
			_ = q.try(kevent.Change(0, user, kevent.Add))
		},
		"neither a socket nor a pipe": func(_ *double.Kernel, q queue, _ *socket) {
			directory, err := os.Open(q.t.TempDir())
			require.NoError(q.t, err)
			_ = q.try(kevent.Change(int(directory.Fd()), read, kevent.Add))
			require.NoError(q.t, directory.Close())
		},
		"cut short or refused": func(_ *double.Kernel, q queue, s *socket) {
			_, _ = q.call(1, 24*time.Hour, s.change(write, kevent.Add))
		},
		"without close-on-exec": func(k *double.Kernel, q queue, _ *socket) {
			fd, err := k.Kqueue()
			require.NoError(q.t, err)
			queue{own(q.t, k, fd)}.poll()
		},
		"empty vector": func(k *double.Kernel, _ queue, s *socket) {
			_, _ = k.Sockets().Write(&sock.Socket{FD: int32(s.fd)}, nil)
		},
		"closed while it was watched": func(k *double.Kernel, q queue, s *socket) {
			q.apply(s.change(read, kevent.Add))
			s.closed = true
			require.NoError(q.t, k.Sockets().Close(&sock.Socket{FD: int32(s.fd)}, false))
		},
	} {
		t.Run(violation, func(t *testing.T) {
			var reported []string
			kernel := double.New(double.Profile{}, func(violation string) { reported = append(reported, violation) })
			q, local, _ := connectedQueue(t, kernel)
			commit(kernel, q, local)
			require.Len(t, reported, 1)
			assert.Contains(t, reported[0], violation)
		})
	}
}

func TestUnrulyDoubleInterruptsShortensAndReorders(t *testing.T) {
	kernel := double.New(double.Profile{Unruly: true, Seed: 1}, func(violation string) { t.Error(violation) })
	q, local, peer := connectedQueue(t, kernel)
	q.apply(local.change(write, kevent.Add), peer.change(write, kevent.Add))
	counts, firsts := map[int]bool{}, map[uint64]bool{}
	for range 500 {
		var events [8]kevent.Event
		n, err := kernel.Kevent(q.fd, nil, events[:], &unix.Timespec{})
		require.True(t, err == nil || err == unix.EINTR, err)
		if counts[n] = true; n == 2 {
			firsts[events[0].Ident] = true
		}
	}
	assert.Equal(t, map[int]bool{-1: true, 1: true, 2: true}, counts)
	assert.Len(t, firsts, 2)
}
