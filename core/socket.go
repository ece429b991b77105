package core

// This file owns a channel's view of its socket: its addresses, its descriptor,
// and the options of one that is adopted.

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// addrs are the addresses that SetAddrs has put in place of the socket's.
type addrs struct{ local, remote net.Addr }

var addrsKey = NewKey[addrs]("the addresses")

// LocalAddr returns this end's address, also after the channel has closed.
func (ch *Channel) LocalAddr() net.Addr {
	if set, _ := addrsKey.own(ch); set.local != nil {
		return set.local
	}
	return ch.endpoint.LocalAddr()
}

// RemoteAddr returns the peer's address, also after the channel has closed. It
// is nil for a channel of [Group.ListenPacket].
func (ch *Channel) RemoteAddr() net.Addr {
	if set, _ := addrsKey.own(ch); set.remote != nil {
		return set.remote
	}
	return ch.endpoint.RemoteAddr()
}

// SetAddrs changes the addresses that the channel reports, in errors and logs
// too, for a handler that has learnt its client's from a proxy. Nil stands for
// the socket's own. Where bytes go does not change.
func (ch *Channel) SetAddrs(local, remote net.Addr) { addrsKey.Set(ch, addrs{local, remote}) }

// SocketController is an [Endpoint] that can serve [Channel.SyscallConn].
type SocketController interface {
	// Control calls use with a descriptor that stays this socket's until use
	// returns, or fails with [net.ErrClosed]. It is called from any goroutine, also
	// during and after Close.
	Control(use func(fd uintptr)) error
}

// SyscallConn gives access to the socket's options, as in package net. Any
// goroutine may call the result's Control, which does not wait for the loop. The
// descriptor stays this socket's during the call, even if the channel closes; on
// Unix it is a duplicate. Afterwards a positive SO_LINGER is turned off, since it
// would block the loop.
//
// Read and Write would bypass the pipeline, and fail with [errors.ErrUnsupported].
// So does SyscallConn itself on a transport without descriptors.
func (ch *Channel) SyscallConn() (syscall.RawConn, error) {
	controller, ok := ch.endpoint.(SocketController)
	if !ok {
		return nil, fmt.Errorf("gyre: transport %s has no SyscallConn: %w", ch.loop.group.info.Name, errors.ErrUnsupported)
	}
	return rawConn{ch, controller}, nil
}

type rawConn struct {
	ch         *Channel
	controller SocketController
}

func (r rawConn) Control(use func(fd uintptr)) error {
	err := errNilFunc
	if use != nil {
		err = r.controller.Control(use)
	}
	if err != nil {
		return r.ch.opError("raw-control", err)
	}
	return nil
}

func (r rawConn) Read(func(uintptr) bool) error {
	return r.ch.opError("raw-read", errors.ErrUnsupported)
}

func (r rawConn) Write(func(uintptr) bool) error {
	return r.ch.opError("raw-write", errors.ErrUnsupported)
}

// namedOptions records which socket options the program has set itself, among those that
// are on by default. An adopted socket is given only those.
type namedOptions struct{ noDelay, keepAlive bool }

// tuneAdopted gives a socket the options that were asked for. Failures are
// dropped, as after a dial: they mean a reset or a close, which reading reports.
func tuneAdopted(conn net.Conn, config *channelConfig) {
	options := config.socket
	if tcp, ok := conn.(*net.TCPConn); ok {
		if config.named.noDelay {
			_ = tcp.SetNoDelay(options.NoDelay)
		}
		if config.named.keepAlive {
			_ = tcp.SetKeepAliveConfig(options.KeepAlive)
		}
	}
	if buffered, ok := conn.(interface{ SetReadBuffer(int) error }); ok && options.ReceiveBuffer > 0 {
		_ = buffered.SetReadBuffer(options.ReceiveBuffer)
	}
	if buffered, ok := conn.(interface{ SetWriteBuffer(int) error }); ok && options.SendBuffer > 0 {
		_ = buffered.SetWriteBuffer(options.SendBuffer)
	}
}
