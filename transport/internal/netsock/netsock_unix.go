//go:build unix

package netsock

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// bequeath sets options on a listening socket for its connections to inherit,
// which spares each of them the syscalls.
func bequeath(fd uintptr, options core.SocketOptions) error {
	if err := SetBuffers(fd, options); err != nil {
		return err
	}
	// Package net knows each system's keep-alive options, but offers them only
	// on a connection. It will wrap any stream socket as one.
	duplicate, err := Duplicate(fd)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(duplicate), "listener")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return err
	}
	Tune(conn, options)
	return conn.Close()
}

// Duplicate returns a close-on-exec copy of a descriptor.
func Duplicate(fd uintptr) (int, error) {
	duplicate, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	return duplicate, os.NewSyscallError("dup", err)
}

func setSocketOption(fd uintptr, option, value int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, option, value))
}

func setAcceptQueue(fd uintptr, length int) error {
	return os.NewSyscallError("listen", unix.Listen(int(fd), length))
}

// StopLingering takes back a positive SO_LINGER, with which a close would block
// its loop. A channel's Close waits for delivery by itself, without blocking.
func StopLingering(fd uintptr) {
	linger, err := unix.GetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER)
	if err == nil && linger.Onoff != 0 && linger.Linger != 0 {
		// This fails only on a dead connection, which has nothing to linger for.
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{})
	}
}

// StopBlocking comes before a call that no flag of its own can keep from blocking. All
// copies of a descriptor share the non-blocking flag, and Go clears it on a copy that is
// handed to a child process.
func StopBlocking(fd uintptr) {
	_ = unix.SetNonblock(int(fd), true) // It fails only on a dead connection, which cannot block.
}
