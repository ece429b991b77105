package core

// This file gives the errors of a dial or a listen the same shape as those of package net.

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// An attempt is a call that opens a socket, as its errors name it.
type attempt struct{ op, network, address string }

// failed returns err as a *net.OpError, unless it is nil or one already.
func (a attempt) failed(err error) error {
	if _, ok := err.(*net.OpError); ok || err == nil {
		return err
	}
	return &net.OpError{Op: a.op, Net: a.network, Addr: a.addr(), Err: err}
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
