package oio

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/windows"
)

// inputWaiter returns a wait for input that needs no buffer: package net waits
// here with a read of no bytes, which ends at once if input is waiting.
func inputWaiter(conn syscall.Conn) func() error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return func() error { return err }
	}
	var waited bool
	ready := func(uintptr) bool {
		waited = !waited
		return !waited
	}
	return func() error {
		waited = false
		return raw.Read(ready)
	}
}

// commonErrnos gives Winsock's errors the names that programs match, which on
// Windows are numbers of Go's own.
var commonErrnos = map[syscall.Errno]syscall.Errno{
	windows.WSAECONNRESET:          syscall.ECONNRESET,
	windows.WSAECONNABORTED:        syscall.ECONNRESET,
	windows.ERROR_NETNAME_DELETED:  syscall.ECONNRESET,
	windows.ERROR_PORT_UNREACHABLE: syscall.ECONNREFUSED,
	windows.WSAENOTCONN:            syscall.ENOTCONN,
	windows.WSAESHUTDOWN:           syscall.EPIPE,
	windows.WSAEMSGSIZE:            syscall.EMSGSIZE,
	windows.WSAETIMEDOUT:           syscall.ETIMEDOUT,
}

// commonError returns err as the other transports spell it.
func commonError(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	common, ok := commonErrnos[errno]
	if !ok {
		return err
	}
	if op, ok := err.(*net.OpError); ok {
		err = op.Err
	}
	return fmt.Errorf("%w: %w", common, err)
}
