package core

// This file is what is particular to datagram channels: sending, and the addresses to answer from.
// A datagram that cannot be sent or read fails alone, and the channel stays open.

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/gyre/gyre/internal/bytepool"
	"github.com/gyre/gyre/internal/sendqueue"
)

// A datagramError concerns one datagram, so it does not close the channel if no handler takes it.
type datagramError struct{ error }

func (e datagramError) Unwrap() error { return e.error }

var (
	errNoReceiver    = errors.New("gyre: a datagram on an unconnected channel needs an address")
	errOtherReceiver = errors.New("gyre: a connected channel sends only to its peer")
)

// datagramSize returns what a datagram counts for in the backlog.
func datagramSize(bytes int) int64 { return int64(max(bytes, minMessageSize)) }

func (s *sender) takeDatagram(ch *Channel, msg any, parts [][]byte) error {
	switch m := msg.(type) {
	case nil:
		return s.queueDatagram(ch, parts, nil)
	case *Datagram:
		return s.queueDatagram(ch, [][]byte{m.Data}, m.Addr)
	case *Shared:
		return s.queueDatagram(ch, [][]byte{m.data}, nil)
	}
	return errNotEncoded(msg)
}

// A queuedDatagram is the address of a datagram in the send queue, and the future that is
// to fail if it cannot be sent.
type queuedDatagram struct {
	addr   net.Addr
	future *receipt
	// A UDP address is copied to these, so that queueing a datagram allocates nothing.
	udp net.UDPAddr
	ip  [net.IPv6len]byte
}

var queuedDatagrams = sync.Pool{New: func() any { return new(queuedDatagram) }}

func newQueuedDatagram(to net.Addr, future *receipt) *queuedDatagram {
	d := queuedDatagrams.Get().(*queuedDatagram)
	d.future = future
	if udp, ok := to.(*net.UDPAddr); ok && udp != nil {
		d.udp = net.UDPAddr{IP: append(d.ip[:0], udp.IP...), Port: udp.Port, Zone: udp.Zone}
		d.addr = &d.udp
	} else {
		d.addr = cloneAddr(to)
	}
	return d
}

// Release does not put the value back in its pool, because after a close the endpoint may
// still be using the address. dropDatagram does that once the send has ended.
func (*queuedDatagram) Release() {}

func (s *sender) queueDatagram(ch *Channel, parts [][]byte, to net.Addr) error {
	switch peer := ch.endpoint.RemoteAddr(); {
	case peer == nil && to == nil:
		return errNoReceiver
	case peer != nil && to != nil && to.String() != peer.String():
		return errOtherReceiver
	case peer != nil:
		to = nil // Some kernels refuse even the peer's own address.
	}
	size := bytepool.Size(parts)
	s.queue.AppendDatagram(&ch.loop.queues, newQueuedDatagram(to, ch.out.flight()), parts, size)
	ch.meter.add(ch, datagramSize(size))
	return nil
}

// cloneAddr copies an address, so that the writer may reuse its own, as with package net.
func cloneAddr(addr net.Addr) net.Addr {
	if udp, ok := addr.(*net.UDPAddr); ok && udp != nil {
		return &net.UDPAddr{IP: slices.Clone(udp.IP), Port: udp.Port, Zone: udp.Zone}
	}
	if reply, ok := addr.(*ReplyAddr); ok && reply != nil {
		return *reply
	}
	if unix, ok := addr.(*net.UnixAddr); ok && unix != nil {
		return &net.UnixAddr{Name: unix.Name, Net: unix.Net}
	}
	return addr
}

func (s *sender) offerDatagrams(ch *Channel) (offered, n int, err error) {
	batch := ch.loop.datagrams[:0]
	for e := s.queue.First(); e != nil && len(batch) < sendqueue.MaxVector; e = s.queue.After(e) {
		batch = append(batch, Datagram{Data: e.Data, Addr: e.Item.(*queuedDatagram).addr})
	}
	n, err = ch.endpoint.(DatagramSender).SendDatagrams(batch)
	clear(batch)
	ch.loop.datagrams = batch
	return len(batch), n, err
}

func (s *sender) datagramsSent(ch *Channel, n int, err error) {
	for range n {
		ch.loop.counters.bytesWritten.Add(int64(len(s.queue.First().Data)))
		s.dropDatagram(ch)
	}
	if err == nil {
		return
	}
	lost, failure := s.queue.First().Item.(*queuedDatagram), ch.opError("write", err)
	if lost.addr != nil {
		failure.Addr = cloneAddr(lost.addr)
	}
	if lost.future != nil {
		lost.future.fail(failure)
	} else {
		ch.in.raise(ch, datagramError{failure})
	}
	s.dropDatagram(ch)
}

// dropDatagram removes the first datagram from the queue, whether it was sent or has failed.
func (s *sender) dropDatagram(ch *Channel) {
	first := s.queue.First()
	d := first.Item.(*queuedDatagram)
	ch.meter.adjust(-backlogOf(first))
	s.queue.Consume(&ch.loop.queues, 1)
	d.addr, d.future = nil, nil
	queuedDatagrams.Put(d)
}

// A ReplyAddr is a UDP peer together with the local address that it sent to. A
// [Datagram] that is written to one leaves from that address. It is used as a
// value, so it can be kept, compared and made a map's key.
type ReplyAddr struct {
	Peer netip.AddrPort
	// Local is zero where the kernel is to choose, as after an IPv6 multicast. After
	// an IPv4 broadcast or multicast it is the receiving interface's address.
	Local netip.Addr
}

// Network returns "udp".
func (ReplyAddr) Network() string { return "udp" }

// String spells the peer as a [net.UDPAddr] does.
func (a ReplyAddr) String() string { return a.Peer.String() }

// WithReplyAddrs makes each Addr that a UDP channel receives a [ReplyAddr], in
// place of a *net.UDPAddr. A server that is bound to a wildcard address needs it
// on a host with several addresses: the kernel would otherwise choose an answer's
// source by its routes, and a client drops an answer from an address that it did
// not ask.
//
// It needs Linux. Elsewhere the channel fails to open, with [errors.ErrUnsupported];
// bind a channel to each address there. It has no effect on other networks.
func WithReplyAddrs(on bool) ChannelOption {
	return func(c *channelConfig) error {
		c.replyAddrs = on
		return nil
	}
}

// ReplyAddrReporter is a UDP [Endpoint] that can serve [WithReplyAddrs].
type ReplyAddrReporter interface {
	// ReportReplyAddrs makes each sender that is reported a [ReplyAddr]. It is
	// called before reading starts.
	ReportReplyAddrs() error
}

func reportReplyAddrs(endpoint Endpoint) error {
	err := errors.ErrUnsupported
	if reporter, ok := endpoint.(ReplyAddrReporter); ok {
		err = reporter.ReportReplyAddrs()
	}
	if err != nil {
		return fmt.Errorf("gyre: WithReplyAddrs: %w", err)
	}
	return nil
}
