//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

func newKernel(*testing.T) kevent.Kernel { return kevent.System{} }

// newLaxKernel is for tests of what only FreeBSD is known to do.
func newLaxKernel(t *testing.T) kevent.Kernel {
	if runtime.GOOS != "freebsd" {
		t.Skip("systems differ here, and the double follows FreeBSD")
	}
	return kevent.System{}
}

func TestFlagsAreTheSystemsOwn(t *testing.T) {
	assert.Equal(t,
		[]int{unix.EV_ADD, unix.EV_DELETE, unix.EV_ENABLE, unix.EV_DISABLE, unix.EV_CLEAR, unix.EV_ERROR, unix.EV_EOF},
		[]int{kevent.Add, kevent.Delete, kevent.Enable, kevent.Disable, kevent.Clear, kevent.Error, kevent.EOF})
}
