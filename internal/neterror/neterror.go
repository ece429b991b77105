// Package neterror gives the errors of a dial or a listen the same shape as those of package net.
package neterror

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
)

// A Call is one that opens a socket, as its errors name it.
type Call struct{ Op, Network, Address string }

// Failed returns err as a *net.OpError, unless it is nil.
func (a Call) Failed(err error) error {
	if err == nil {
		return nil
	}
	failure := net.OpError{Op: a.Op, Net: a.Network, Addr: a.addr(), Err: err}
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

// Misconfigured wraps the error for an unknown network as Failed does. It returns the error
// of a bad option unchanged.
func (a Call) Misconfigured(err error) error {
	if _, ok := errors.AsType[net.UnknownNetworkError](err); ok {
		return a.Failed(err)
	}
	return err
}

// CutShort returns the error for a dial that was cancelled for a reason of the caller's.
func (a Call) CutShort(why, err error) error {
	return a.Failed(fmt.Errorf("%w: %w", why, Bare(err)))
}

func (a Call) addr() net.Addr {
	literal, err := netip.ParseAddrPort(a.Address)
	switch {
	case a.Address == "":
		return nil
	case strings.HasPrefix(a.Network, "unix"):
		return &net.UnixAddr{Name: a.Address, Net: a.Network}
	case err != nil:
		return unresolvedAddr{a}
	case strings.HasPrefix(a.Network, "udp"):
		return net.UDPAddrFromAddrPort(literal)
	}
	return net.TCPAddrFromAddrPort(literal)
}

// unresolvedAddr is an address as it was typed, such as one with a host name.
type unresolvedAddr struct{ call Call }

func (a unresolvedAddr) Network() string { return a.call.Network }
func (a unresolvedAddr) String() string  { return a.call.Address }

// Bare strips the wrapping that only some transports add.
func Bare(err error) error {
	if op, ok := err.(*net.OpError); ok {
		return op.Err
	}
	return err
}
