package oio

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/windows"
)

// inputIsWaiting need not look: package net waits with a read of no bytes, which
// ends at once if input is waiting.
func inputIsWaiting(uintptr) bool { return false }

// commonErrnos maps Winsock's errors to the constants that portable programs match. On
// Windows those constants are numbers that Go made up, which the system never returns.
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

// winsockError matches both Winsock's error and the portable constant. It has Timeout
// and Temporary, since a net.OpError calls those on its cause.
type winsockError struct {
	common syscall.Errno
	cause  error
}

func (e winsockError) Error() string   { return e.common.Error() + ": " + e.cause.Error() }
func (e winsockError) Unwrap() []error { return []error{e.common, e.cause} }
func (e winsockError) Timeout() bool   { return e.common.Timeout() }
func (e winsockError) Temporary() bool { return e.common.Temporary() }
