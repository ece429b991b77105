package core

import (
	"errors"
	"net"
	"slices"
)

// datagramError concerns one datagram, so it closes nothing when unhandled.
type datagramError struct{ error }

func (e datagramError) Unwrap() error { return e.error }

var (
	errNoReceiver    = errors.New("gyre: a datagram on an unconnected channel needs an address")
	errOtherReceiver = errors.New("gyre: a connected channel sends only to its peer")
)

func datagramSize(p []byte) int64 { return int64(max(len(p), minMessageSize)) }

func (ch *Channel) queueDatagram(p []byte, to net.Addr) error {
	switch peer := ch.RemoteAddr(); {
	case peer == nil && to == nil:
		return errNoReceiver
	case peer != nil && to != nil && to.String() != peer.String():
		return errOtherReceiver
	case peer != nil:
		to = nil // some kernels refuse even the peer's own address
	}
	c := chunkOf(p)
	c.addr, c.future = cloneAddr(to), ch.sending()
	ch.out.push(c)
	ch.out.written++
	ch.account(datagramSize(p))
	return nil
}

// cloneAddr lets the writer reuse its address, as package net does.
func cloneAddr(addr net.Addr) net.Addr {
	if udp, ok := addr.(*net.UDPAddr); ok && udp != nil {
		return &net.UDPAddr{IP: slices.Clone(udp.IP), Port: udp.Port, Zone: udp.Zone}
	}
	if unix, ok := addr.(*net.UnixAddr); ok && unix != nil {
		return &net.UnixAddr{Name: unix.Name, Net: unix.Net}
	}
	return addr
}

func (ch *Channel) offerDatagrams() (offered, n int, err error) {
	s := &ch.loop.scratch
	s.datagrams = s.datagrams[:0]
	for c := ch.out.first; c != nil && len(s.datagrams) < maxVector; c = c.next {
		s.datagrams = append(s.datagrams, Datagram{Data: c.data, Addr: c.addr})
	}
	n, err = ch.endpoint.(DatagramSender).SendDatagrams(s.datagrams)
	clear(s.datagrams)
	return len(s.datagrams), n, err
}

func (ch *Channel) noteDatagramsSent(n int, err error) {
	for range n {
		ch.loop.counters.bytesWritten.Add(int64(len(ch.out.first.data)))
		ch.dropDatagram()
	}
	if err == nil {
		return
	}
	failed := ch.out.first
	failure := ch.opError("write", err)
	if failed.addr != nil {
		failure.Addr = failed.addr
	}
	if failed.future != nil {
		failed.future.fail(failure)
	} else {
		ch.raise(datagramError{failure})
	}
	ch.dropDatagram()
}

func (ch *Channel) dropDatagram() {
	c := ch.out.pop()
	ch.out.sent++
	ch.unposted -= datagramSize(c.data)
	c.recycle()
}

// ReceivedDatagram implements [Link].
func (k *link) ReceivedDatagram(p []byte, from net.Addr) {
	ch := k.channel()
	d := &ch.loop.scratch.datagram
	*d = Datagram{Data: p, Addr: from}
	ch.receive(payload{msg: d}, len(p))
	*d = Datagram{}
}

func (ch *Channel) deliverDatagram(d *Datagram) {
	if !ch.loop.scratch.scribbles {
		ch.pipeline.fireRead(nil, d)
		return
	}
	lendAndScribble(d.Data, func(lent []byte) { ch.pipeline.fireRead(nil, &Datagram{Data: lent, Addr: d.Addr}) })
}
