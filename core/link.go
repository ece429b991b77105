package core

// This file is how a transport reports to a channel. It owns no state.

import "net"

// link implements [Link], without adding those methods to Channel.
type link Channel

func (k *link) channel() *Channel { return (*Channel)(k) }

// Datagrams implements [Link].
func (k *link) Datagrams() bool { return k.channel().form().datagrams }

// SocketOptions implements [Link].
func (k *link) SocketOptions() SocketOptions { return k.channel().config().socket }

// Received implements [Link].
func (k *link) Received(p []byte) { k.in.receive(k.channel(), nil, p) }

// ReceivedDatagram implements [Link].
func (k *link) ReceivedDatagram(p []byte, from net.Addr) {
	d := &k.loop.datagram
	*d = Datagram{Data: p, Addr: from}
	k.in.receive(k.channel(), d, p)
	*d = Datagram{}
}

// BatchEnded implements [Link].
func (k *link) BatchEnded() {
	k.loop.sweep.noteReport()
	if ch := k.channel(); ch.service.inBatch() {
		ch.in.endBatch(ch)
		ch.service.serve(ch)
	}
}

// ReadFailed implements [Link].
func (k *link) ReadFailed(err error) { k.in.readFailed(k.channel(), err) }

// Sent implements [Link].
func (k *link) Sent(n int, err error) {
	// The answer to a send is ignored if the output has been dropped since.
	if ch := k.channel(); ch.sender.blocked() {
		k.loop.sweep.noteReport()
		k.loop.sweep.noteServed(ch.slot)
		ch.sender.noteSent(ch, n, err)
	}
}
