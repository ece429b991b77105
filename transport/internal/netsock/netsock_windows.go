package netsock

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"github.com/gyre/gyre/core"
)

// bequeath sets options on a listening socket for its connections to inherit.
func bequeath(fd uintptr, options core.SocketOptions) error { return SetBuffers(fd, options) }

func setSocketOption(fd uintptr, option, value int) error {
	return os.NewSyscallError("setsockopt", syscall.SetsockoptInt(syscall.Handle(fd), syscall.SOL_SOCKET, option, value))
}

// Winsock ignores a second listen.
func setAcceptQueue(uintptr, int) error { return errors.ErrUnsupported }

// StopLingering takes back a positive SO_LINGER, with which a close would block
// its loop. A channel's Close waits for delivery by itself, without blocking.
func StopLingering(fd uintptr) {
	var linger struct{ on, seconds uint16 }
	size := int32(unsafe.Sizeof(linger))
	err := syscall.Getsockopt(syscall.Handle(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, (*byte)(unsafe.Pointer(&linger)), &size)
	if err == nil && linger.on != 0 && linger.seconds != 0 {
		// This fails only on a dead connection, which has nothing to linger for.
		_ = syscall.SetsockoptLinger(syscall.Handle(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{})
	}
}

// Unread returns how many bytes of input wait in the kernel.
func Unread(fd uintptr) (int, error) {
	const fionread = 0x4004667f
	var n, size uint32
	err := syscall.WSAIoctl(syscall.Handle(fd), fionread, nil, 0, (*byte)(unsafe.Pointer(&n)), uint32(unsafe.Sizeof(n)), &size, nil, 0)
	return int(n), err
}

// Unacked fails, since Winsock does not count the output that it has yet to send.
func Unacked(uintptr) (int, error) { return 0, errors.ErrUnsupported }

// StopBlocking has nothing to do, since overlapped calls never block their thread.
func StopBlocking(uintptr) {}
