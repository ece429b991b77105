package core

// This file is the seam: what a transport implements, and how it reports.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// A Transport waits, wakes and moves bytes; package core does the rest. One
// value may serve many groups, and its methods may be called from any
// goroutine but are never called on a loop's hot path.
//
// These interfaces never gain methods. They grow by optional ones:
// [PacketTransport], [Rebuilder], [SendBatcher], [Clock], [TrySender],
// [FileSender], [DatagramSender], [AckReporter], [UnreadReporter],
// [SocketController], [ReplyAddrReporter], [Gatherer] and [Splicer].
type Transport interface {
	// Info describes the transport.
	Info() TransportInfo
	// NewLoop makes the transport's own loop type around loop. The result
	// embeds loop, and is a [Poller] or a [Host]. With LoopPerChannel it is called
	// again, after Release, when a loop that has retired is given more work.
	NewLoop(loop *Loop) (Driver, error)
	// Listen opens a listener, which is then given to [Driver.AttachListener].
	Listen(ctx context.Context, network, address string, options SocketOptions) (net.Listener, error)
	// Dial connects, off the loop. The result is given to [Driver.Attach].
	Dial(ctx context.Context, network, address string, options SocketOptions) (net.Conn, error)
}

// PacketTransport is a [Transport] that can bind datagram sockets.
type PacketTransport interface {
	// ListenPacket binds a socket, which is then given to [Driver.Attach].
	ListenPacket(ctx context.Context, network, address string, options SocketOptions) (net.PacketConn, error)
}

// TransportInfo describes a [Transport].
type TransportInfo struct {
	// Name is the transport's short name, such as "epoll".
	Name string
	// Lacks is what the transport cannot do.
	Lacks Capability
	// LoopPerChannel gives each channel and listener a loop of its own, which
	// retires after it.
	LoopPerChannel bool
	// MaxChannels caps the loops that LoopPerChannel makes in one group. Zero
	// is no cap.
	MaxChannels int
	// LockOSThread pins each loop to a thread whatever the group's options.
	LockOSThread bool
}

// SocketOptions are the channel options that a [Transport] applies.
type SocketOptions struct {
	// NoDelay turns Nagle's algorithm off on TCP.
	NoDelay bool
	// KeepAlive configures TCP keep-alive probes.
	KeepAlive net.KeepAliveConfig
	// ReceiveBuffer and SendBuffer size the kernel's buffers, unless zero.
	ReceiveBuffer, SendBuffer int
	// ReusePort lets several listeners bind one port.
	ReusePort bool
	// AcceptQueue is a listener's backlog of connections, unless zero.
	AcceptQueue int
	// LocalAddr is the address to dial from, unless empty.
	LocalAddr string
	// Control, unless nil, sees the socket before it binds or connects.
	Control func(network, address string, raw syscall.RawConn) error
}

// A Driver is a transport's loop type. Apart from Wake and Release, its
// methods are called on its loop.
type Driver interface {
	// EventLoop is satisfied by embedding the [Loop] given to NewLoop.
	EventLoop
	// Wake ends the loop's current sleep, or else its next one. It is called
	// from any goroutine, the loop's own too, but never at the same time as
	// Wake, Rebuild or Release, and it must not block.
	Wake()
	// Attach takes over a socket: a result of Dial or ListenPacket, a
	// connection that the user adopts, or whatever a driver of this transport
	// gave to [ListenerLink.Accepted]. The endpoint starts with reading off.
	// After an error the caller closes the socket.
	Attach(socket io.Closer, link Link) (Endpoint, error)
	// AttachListener is Attach for a listener. Accepting starts off.
	AttachListener(listener net.Listener, link ListenerLink) (Acceptor, error)
	// Release frees the driver after every endpoint has been closed, and
	// returns once its goroutines and descriptors are gone. A [Poller] is
	// released on its loop's goroutine and a [Host] on another.
	Release() error
}

// A Poller is a [Driver] whose loop is run by package core.
type Poller interface {
	Driver
	// Wait sleeps until there is I/O to report, Wake is called or the timeout
	// passes, and returns how much there is to report, wakes apart. A zero
	// timeout never sleeps and a negative one has no limit. Wait calls no link.
	// If a signal ends it with nothing to report, it should return
	// [syscall.EINTR], or many signals would pass for a poller that spins.
	Wait(timeout time.Duration) (ready int, err error)
	// Dispatch reports what Wait found, through the links. It follows every
	// Wait that returned more than zero, and does a bounded amount of work.
	Dispatch()
}

// A Host is a [Driver] that owns a foreign loop, from which it calls the links
// and [Loop.Step]. Its Wake arranges for another Step.
type Host interface {
	Driver
	// Start starts the foreign loop and arranges for the first Step. After an
	// error nothing of the driver remains, and Release is not called.
	Start() error
}

// Rebuilder is a [Poller] that can replace its kernel poller.
type Rebuilder interface {
	// Rebuild moves every endpoint to a new poller with its interests. After
	// an error the old poller stays.
	Rebuild() error
}

// SendBatcher is a [Poller] that gathers sends, to hand them to the kernel at once.
// Its endpoints should be a [TrySender], through which Flush sends.
type SendBatcher interface {
	// Submit hands over what has been gathered. It follows the I/O and the
	// tasks of each turn, and each Flush. It calls no link.
	Submit()
}

// Clock is a [Driver] that supplies its loop's time.
type Clock interface {
	// Elapsed is the time since the loop was made. Any goroutine calls it.
	Elapsed() time.Duration
}

// An Endpoint is the transport's end of one channel. Apart from the addresses,
// its methods are called on the loop. They never block, and the only method of
// the link that they may call is ReadFailed.
type Endpoint interface {
	// LocalAddr and RemoteAddr are called from any goroutine, also after Close.
	// RemoteAddr is nil for an unconnected datagram socket.
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	// SetReading starts or stops reading. A bounded amount that was already on
	// its way may still be reported after a stop.
	SetReading(on bool)
	// Send offers bytes, never none, and returns how many the kernel took at
	// once. If that is not all of them, and there is no error, the endpoint
	// owes one [Link.Sent]. Until then the bytes stay untouched, even past
	// Close, and nothing else is offered. The outer slice is only lent.
	Send(chunks [][]byte) (n int, err error)
	// CloseWrite sends FIN. No send is outstanding.
	CloseWrite() error
	// Close closes the socket, with a reset if asked. It is called once, and
	// the endpoint reports nothing more, though it may still end its batch.
	Close(reset bool) error
}

// TrySender is an [Endpoint] that can send without keeping the bytes, which
// saves large writes a copy.
type TrySender interface {
	// TrySend sends what the kernel takes at once, and owes nothing.
	TrySend(p []byte) (n int, err error)
}

// FileSender is an [Endpoint] that can send a file without copying it.
type FileSender interface {
	// SendFile is Send for part of a file. It answers [errors.ErrUnsupported]
	// to have the rest copied instead, and [io.EOF] if the file ends early.
	SendFile(file *os.File, offset int64, length int) (n int, err error)
}

// DatagramSender is the [Endpoint] of a datagram channel.
type DatagramSender interface {
	// SendDatagrams is Send counted in datagrams. An error, here or in
	// [Link.Sent], fails only the datagram after the n that were sent. An
	// address is lent for as long as its bytes.
	SendDatagrams(batch []Datagram) (n int, err error)
}

// AckReporter is an [Endpoint] that knows what its peer has acknowledged, so
// that a close need not wait for the peer's FIN.
type AckReporter interface {
	// Unacked is how much sent output the peer has yet to acknowledge.
	Unacked() (n int, err error)
}

// UnreadReporter is an [Endpoint] that knows how much input waits in the kernel,
// so that a peer is seen to be alive while its channel is not reading.
type UnreadReporter interface {
	// Unread is how many bytes have arrived and have not been reported.
	Unread() (n int, err error)
}

// A Gatherer is the [Endpoint] of a stream whose sends are submitted together at the end of a
// turn. Its Send reports a short send although the kernel has refused nothing, and the channel
// must not take that for a slow peer. Both methods are called on the loop.
type Gatherer interface {
	// Gathering reports whether the unfinished send is one that was only gathered.
	Gathering() bool
	// CollectSend reports the result of that send to the link now, if the kernel has it.
	CollectSend()
}

// A Splicer is the [Endpoint] of a stream that can move bytes to another endpoint of its
// transport through a pipe in the kernel. [Join] uses it.
type Splicer interface {
	// NewPipe makes an empty pipe, whose Read does not block. Any endpoint of the
	// group may come to use it, one at a time, and any goroutine may close it.
	NewPipe() (io.ReadCloser, error)
	// SetSplicing starts or stops asking the link for a pipe before each read. It has
	// no effect unless the link is a [PipeLink].
	SetSplicing(on bool)
	// TrySendPipe sends what the kernel takes at once of the length bytes that a pipe holds.
	TrySendPipe(pipe io.ReadCloser, length int) (n int, err error)
}

// A PipeLink is the [Link] of a [Splicer]. A link that has been wrapped is not a
// PipeLink, so its wrapper still sees every byte.
type PipeLink interface {
	// EmptyPipe returns a pipe to read into and the most to read, or nil to ask for an
	// ordinary read. It runs no handler. If it returns a pipe, ReceivedInPipe must follow.
	EmptyPipe() (pipe io.ReadCloser, room int)
	// ReceivedInPipe reports that n bytes were read into that pipe. With zero bytes it
	// runs no handler, and only takes the pipe back.
	ReceivedInPipe(n int)
}

// A Link is how an [Endpoint] reports to its channel, always on the loop. The
// first three methods run handlers, which may close any endpoint. Only package
// core makes links; embed one to wrap it.
type Link interface {
	// Received reports that bytes arrived. They are lent, and may be altered.
	Received(p []byte)
	// ReceivedDatagram reports one datagram, with a sender that can be kept.
	ReceivedDatagram(p []byte, from net.Addr)
	// BatchEnded must follow each run of Received or ReceivedDatagram, unless
	// the endpoint has been closed.
	BatchEnded()
	// ReadFailed reports the end of a stream's input: [io.EOF] for the peer's
	// FIN, or an error. On a datagram channel reading goes on.
	ReadFailed(err error)
	// Sent answers a short send with how much more of it has gone. Zero means
	// that there is room to offer it again.
	Sent(n int, err error)
	// Datagrams reports whether the channel carries datagrams.
	Datagrams() bool
	// SocketOptions returns the channel's options.
	SocketOptions() SocketOptions

	channel() *Channel
}

// An Acceptor is the transport's end of one listener. Its methods are called
// on the loop. They never block, and may call only AcceptFailed of the link.
type Acceptor interface {
	// SetAccepting starts or stops accepting.
	SetAccepting(on bool)
	// Close closes the listener, frees its address, and closes connections
	// that were accepted but not reported.
	Close() error
}

// A ListenerLink is how an [Acceptor] reports to its listener, always on the
// loop. Only package core makes them; embed one to wrap it.
type ListenerLink interface {
	// Accepted hands over a connection, which goes to some loop's
	// [Driver.Attach] or is closed. It may run handlers.
	Accepted(socket io.Closer)
	// AcceptFailed reports an error. Accepting is turned off for a while.
	AcceptFailed(err error)
	// SocketOptions returns the options of the listener's channels.
	SocketOptions() SocketOptions

	listener() *Listener
}

// Capability is a set of things that a transport may be unable to do. A call
// that needs one that is lacking fails with [errors.ErrUnsupported].
//
// A feature that is added later will be an optional interface of the seam, so
// that no existing transport comes to claim it by silence.
type Capability uint32

const (
	// CapRebuild is [Group.RebuildSelectors].
	CapRebuild Capability = 1 << iota
	// CapSelectStrategy is [WithSelectStrategy].
	CapSelectStrategy
	// CapIORatio is [WithIORatio] and [Group.SetIORatio].
	CapIORatio
	// CapDatagrams is datagram channels of any kind.
	CapDatagrams
	// CapUnixDatagrams is the network "unixgram".
	CapUnixDatagrams
	// CapExclusiveUDP is the refusal to bind a UDP address that is in use.
	CapExclusiveUDP
	// CapUDPBackpressure is leaving a paused channel's datagrams in the kernel.
	CapUDPBackpressure
	// CapOSSockets is using the operating system's sockets: socket options,
	// adopting what package net made, and talking to other programs.
	CapOSSockets
)

var capabilityNames = [...]string{
	"rebuild", "select strategy", "ioRatio", "datagrams", "Unix datagrams",
	"exclusive UDP bind", "UDP backpressure", "OS sockets",
}

// String lists the capabilities in the set, or says "none".
func (c Capability) String() string {
	var names []string
	for bit, name := range capabilityNames {
		if c&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}

// require fails if the transport lacks any of need.
func (t TransportInfo) require(need Capability) error {
	if missing := t.Lacks & need; missing != 0 {
		return fmt.Errorf("gyre: transport %s lacks %v: %w", t.Name, missing, errors.ErrUnsupported)
	}
	return nil
}
