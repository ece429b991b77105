//go:build unix

// This file holds cases that reach a socket through its descriptor.

package conformance

import (
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// wakeWithoutInput sends an urgent byte, which wakes a reader but is not part of the stream.
func wakeWithoutInput(x *trial) {
	g := x.group()
	for _, s := range []*server{x.serve(g, with(echo())), x.serveAt(g, "unix", x.tempPath(), with(echo()))} {
		near, far := s.connect()
		far.ping()
		raw, err := far.Conn.(syscall.Conn).SyscallConn()
		require.NoError(x, err)
		// A loop that has tasks waits for input in another way than one that sleeps.
		spinning, spun := true, make(chan struct{})
		var spin func()
		spin = func() {
			if !spinning || near.ch.Loop().Execute(spin) != nil {
				close(spun)
			}
		}
		require.NoError(x, near.ch.Loop().Execute(spin))
		x.linger()
		require.NoError(x, raw.Control(func(fd uintptr) {
			_ = unix.Sendto(int(fd), []byte("!"), unix.MSG_OOB, nil) // Most systems refuse it on a Unix socket.
		}))
		x.linger()
		fired := make(chan struct{})
		_, err = near.ch.Loop().Schedule(glance, func() {
			spinning = false
			close(fired)
		})
		require.NoError(x, err)
		receive(x, fired, "a timer to run")
		receive(x, spun, "the tasks to end")
		x.idles(g, "after an urgent byte")
		far.ping()
	}
}

func abortInsideControl(x *trial) {
	near, far := x.accept(x.group(), nil)
	x.needSyscallConn(near.ch)
	x.on(near.ch.Loop(), func() {
		_ = withSocket(near.ch, func(int) { near.ch.Abort(nil) }) // The close's error shows that it ran.
	})
	near.closesWith(core.ErrAborted)
	_, err := far.rest()
	x.requireErrno(err, syscall.ECONNRESET, "the peer's read after Abort")
}
