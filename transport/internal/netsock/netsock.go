// Package netsock opens sockets with package net, so that every transport
// spells addresses, resolves names and reports errors alike.
package netsock

import (
	"context"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/gyre/gyre/core"
)

// Network is the Listen, Dial and ListenPacket of a [core.Transport].
type Network struct{}

// Listen implements [core.Transport].
func (Network) Listen(ctx context.Context, network, address string, options core.SocketOptions) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: control(options, true)}
	config.SetMultipathTCP(false) // its sockets inherit and report options differently
	listener, err := config.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if err := WithDescriptor(listener.(syscall.Conn), func(fd uintptr) error { return limitAcceptQueue(fd, options) }); err != nil {
		_ = listener.Close()
		return nil, &net.OpError{Op: "listen", Net: network, Addr: listener.Addr(), Err: err}
	}
	if tcp, ok := listener.(*net.TCPListener); ok && options.Control == nil {
		return PrivateListener{tcp}, nil
	}
	return listener, nil
}

// A PrivateListener is one whose descriptor the program has not seen, and so cannot have copied.
type PrivateListener struct{ *net.TCPListener }

// TuneListener applies options to a socket that is listening already, such as an
// adopted one.
func TuneListener(fd uintptr, options core.SocketOptions) error {
	StopLingering(fd)
	if err := bequeath(fd, options); err != nil {
		return err
	}
	return limitAcceptQueue(fd, options)
}

func limitAcceptQueue(fd uintptr, options core.SocketOptions) error {
	if options.AcceptQueue == 0 {
		return nil
	}
	if err := setAcceptQueue(fd, options.AcceptQueue); err != nil {
		return fmt.Errorf("gyre: WithAcceptQueue: %w", err)
	}
	return nil
}

// ListenPacket implements [core.PacketTransport].
func (Network) ListenPacket(ctx context.Context, network, address string, options core.SocketOptions) (net.PacketConn, error) {
	config := net.ListenConfig{Control: control(options, false)}
	return config.ListenPacket(ctx, network, address)
}

// Dial implements [core.Transport].
func (Network) Dial(ctx context.Context, network, address string, options core.SocketOptions) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: control(options, false)}
	if options.LocalAddr != "" {
		var err error
		dialer.LocalAddr, err = resolve(network, options.LocalAddr)
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("gyre: WithLocalAddr(%q): %w", options.LocalAddr, err)}
		}
	}
	conn, err := dialer.DialContext(ctx, network, address)
	if err == nil {
		Tune(conn, options)
	}
	return conn, err
}

func resolve(network, address string) (net.Addr, error) {
	if strings.HasPrefix(network, "unix") {
		return net.ResolveUnixAddr(network, address)
	}
	if net.ParseIP(address) != nil {
		address = net.JoinHostPort(address, "0")
	}
	if strings.HasPrefix(network, "udp") {
		return net.ResolveUDPAddr(network, address)
	}
	return net.ResolveTCPAddr(network, address)
}

// Tune applies the TCP options to a connection that package net has dialled or
// accepted. As there, failures are dropped: they mean that the peer has already
// reset the connection, which the first read reports.
func Tune(conn net.Conn, options core.SocketOptions) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	_ = tcp.SetNoDelay(options.NoDelay)
	if options.KeepAlive.Enable {
		_ = tcp.SetKeepAliveConfig(options.KeepAlive)
	} else {
		_ = tcp.SetKeepAlive(false)
	}
}

// WithDescriptor calls use with a socket's descriptor.
func WithDescriptor(socket syscall.Conn, use func(fd uintptr) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return withRaw(raw, use)
}

func withRaw(raw syscall.RawConn, use func(fd uintptr) error) (err error) {
	if controlErr := raw.Control(func(fd uintptr) { err = use(fd) }); controlErr != nil {
		return controlErr
	}
	return err
}

func control(options core.SocketOptions, listens bool) func(network, address string, raw syscall.RawConn) error {
	return func(network, address string, raw syscall.RawConn) error {
		err := withRaw(raw, func(fd uintptr) error {
			if options.ReusePort && !strings.HasPrefix(network, "unix") {
				if err := setReusePort(fd); err != nil {
					return fmt.Errorf("gyre: WithReusePort: %w", err)
				}
			}
			if listens {
				return bequeath(fd, options)
			}
			return SetBuffers(fd, options)
		})
		if err == nil && options.Control != nil {
			err = options.Control(network, address, raw)
		}
		return err
	}
}

// SetBuffers sizes the kernel's buffers. Call it before the handshake, which fixes the window's scale.
func SetBuffers(fd uintptr, options core.SocketOptions) error {
	if size := options.ReceiveBuffer; size > 0 {
		if err := setSocketOption(fd, syscall.SO_RCVBUF, size); err != nil {
			return fmt.Errorf("gyre: WithReceiveBuffer(%d): %w", size, err)
		}
	}
	if size := options.SendBuffer; size > 0 {
		if err := setSocketOption(fd, syscall.SO_SNDBUF, size); err != nil {
			return fmt.Errorf("gyre: WithSendBuffer(%d): %w", size, err)
		}
	}
	return nil
}
