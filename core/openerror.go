package core

// This file gives the errors of a dial or a listen the same shape as those of package net.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
)

// An attempt is a call that opens a socket, as its errors name it.
type attempt struct{ op, network, address string }

// failed returns err as a *net.OpError, unless it is nil.
func (a attempt) failed(err error) error {
	if err == nil {
		return nil
	}
	failure := net.OpError{Op: a.op, Net: a.network, Addr: a.addr(), Err: err}
	if given, ok := err.(*net.OpError); ok {
		failure = *given
	}
	if errors.Is(err, context.DeadlineExceeded) != errors.Is(err, os.ErrDeadlineExceeded) {
		failure.Err = pastDeadline{failure.Err}
	}
	return &failure
}

// pastDeadline makes a timeout match both errors for a deadline. Package net gives the
// context's or the socket's, whichever it notices first, so a caller could rely on neither.
type pastDeadline struct{ error }

func (e pastDeadline) Unwrap() error { return e.error }
func (pastDeadline) Timeout() bool   { return true }
func (pastDeadline) Temporary() bool { return true }

func (pastDeadline) Is(target error) bool {
	return target == context.DeadlineExceeded || target == os.ErrDeadlineExceeded
}

// misconfigured wraps the error for an unknown network as failed does. It returns the error
// of a bad option unchanged.
func (a attempt) misconfigured(err error) error {
	if _, ok := errors.AsType[net.UnknownNetworkError](err); ok {
		return a.failed(err)
	}
	return err
}

// cutShort returns the error for a dial that the group's shutdown has cancelled.
func (a attempt) cutShort(err error) error {
	return a.failed(fmt.Errorf("%w: %w", ErrShutdown, bareError(err)))
}

func (a attempt) addr() net.Addr {
	literal, err := netip.ParseAddrPort(a.address)
	switch {
	case a.address == "":
		return nil
	case strings.HasPrefix(a.network, "unix"):
		return &net.UnixAddr{Name: a.address, Net: a.network}
	case err != nil:
		return unresolvedAddr(a)
	case strings.HasPrefix(a.network, "udp"):
		return net.UDPAddrFromAddrPort(literal)
	}
	return net.TCPAddrFromAddrPort(literal)
}

// unresolvedAddr is an address as it was typed, such as one with a host name.
type unresolvedAddr attempt

func (a unresolvedAddr) Network() string { return a.network }
func (a unresolvedAddr) String() string  { return a.address }
