package core

// This file holds the functions of the datagram form, which form.go lists. A datagram
// that cannot be sent or read fails alone, and the channel stays open.

import (
	"errors"
	"net"
	"slices"
	"sync"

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

func (m *meter) refuseDatagram(ch *Channel) error { return backlogError(ch, m.exact()) }

// admitDatagramPastLimit refuses at once at the channel's own limit. Over the group's
// budget it first lets the loop send what it has queued.
func (m *meter) admitDatagramPastLimit(ch *Channel) error {
	if backlog := m.posted(); backlog >= ch.config().maxBacklog {
		return backlogError(ch, backlog)
	}
	ch.loop.verdicts.await(ch.loop, func() {})
	switch {
	case ch.life.doomed():
		return ch.Err()
	case ch.loop.group.output.overrun():
		return overBudgetError(ch, m.posted())
	}
	return nil
}

func datagramRefused(ch *Channel, err error) {
	if ch.Active() {
		ch.in.raise(ch, datagramError{err})
	}
}

func (*outbound) datagramRejected(ch *Channel, err error) { ch.in.raise(ch, datagramError{err}) }

func (*outbound) datagramAnswerRejected(ch *Channel, _, err error) {
	ch.loop.log().Debug("gyre: a datagram that OnError wrote was lost", "error", err)
}

func (in *inbound) datagramReadFailed(ch *Channel, err error) {
	in.raise(ch, datagramError{ch.opError("read", err)})
}

func (s *sender) queueDatagramMessage(ch *Channel, msg any) error {
	switch m := msg.(type) {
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
	future *Future[struct{}]
	// A UDP address is copied to these, so that queueing a datagram allocates nothing.
	udp net.UDPAddr
	ip  [net.IPv6len]byte
}

var queuedDatagrams = sync.Pool{New: func() any { return new(queuedDatagram) }}

func newQueuedDatagram(to net.Addr, future *Future[struct{}]) *queuedDatagram {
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
	size := sizeOf(parts)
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
		ch.loop.counters.addWritten(len(s.queue.First().Data))
		s.dropDatagram(ch)
	}
	if n > 0 {
		ch.meter.noteProgress(ch)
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
	ch.meter.subtract(backlogOf(first))
	s.queue.Consume(&ch.loop.queues, 1)
	d.addr, d.future = nil, nil
	queuedDatagrams.Put(d)
}
