package oio

import (
	"errors"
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
	return winsockError{common: common, cause: err}
}

// winsockError matches both names of an error. It has the methods that a
// net.OpError asks its cause for.
type winsockError struct {
	common syscall.Errno
	cause  error
}

func (e winsockError) Error() string   { return e.common.Error() + ": " + e.cause.Error() }
func (e winsockError) Unwrap() []error { return []error{e.common, e.cause} }
func (e winsockError) Timeout() bool   { return e.common.Timeout() }
func (e winsockError) Temporary() bool { return e.common.Temporary() }
