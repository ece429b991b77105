package netsock

import (
	"errors"
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
)

// Bequeath sets options on a listening socket for its connections to inherit.
func Bequeath(fd uintptr, options core.SocketOptions) error { return SetBuffers(fd, options) }

func setSocketOption(fd uintptr, option, value int) error {
	return os.NewSyscallError("setsockopt", syscall.SetsockoptInt(syscall.Handle(fd), syscall.SOL_SOCKET, option, value))
}

// Winsock ignores a second listen.
func setAcceptQueue(uintptr, int) error { return errors.ErrUnsupported }
