package core

// This file owns the one queue of inbound things that have to wait. There are three kinds:
//
//   - input that the transport had already read when it was told to stop;
//   - errors that arose where no handler could be called;
//   - events for a handler that was in the middle of a call, or that came while a Close was
//     waiting in the mailbox.

import (
	"errors"
	"slices"
)

const (
	// maxHeldDatagrams bounds, in bytes, the datagrams kept for a paused channel.
	maxHeldDatagrams = 1 << 20
	// maxPostponedRounds bounds a chain of events that each cause the next. Past it the channel
	// is closed, so that handlers that keep firing at each other cannot hold up the loop.
	maxPostponedRounds = 1 << 16
)

var errEndlessEvents = errors.New("gyre: the handlers keep firing events at each other without end")

type inbox struct {
	letters    []letter
	heldBytes  int  // the size of the input from the socket, which is never zero for a message
	errors     int  // how many letters are errors for the head
	delivering bool // deliverPostponed is running
}

// A letter is one event that waits. Its copy of a message counts towards the input budget.
type letter struct {
	to     *Context // nil for the head
	event  eventSet
	value  any    // a user event or an error
	parcel parcel // a message
}

func (l *letter) isHeldInput() bool { return l.to == nil && l.event == onRead }
func (l *letter) isRaised() bool    { return l.to == nil && l.event == onError }
func (l *letter) isDue() bool       { return l.to != nil && l.to.calls == 0 }

func (b *inbox) put(ch *Channel, l letter) {
	b.letters = append(b.letters, l)
	b.recount(ch, &l, 1)
}

// take removes the oldest letter that fits, if there is one.
func (b *inbox) take(ch *Channel, fits func(*letter) bool) (l letter, found bool) {
	at := 0
	for at < len(b.letters) && !fits(&b.letters[at]) {
		at++
	}
	if at == len(b.letters) {
		return l, false
	}
	l = b.letters[at]
	copy(b.letters[1:], b.letters[:at])
	b.letters[0], b.letters = letter{}, b.letters[1:]
	if len(b.letters) == 0 {
		b.letters = nil // An idle channel keeps no array.
	}
	b.recount(ch, &l, -1)
	return l, true
}

func (b *inbox) recount(ch *Channel, l *letter, change int) {
	switch {
	case l.isRaised():
		b.errors += change
	case l.isHeldInput():
		b.heldBytes += change * int(l.parcel.size)
	}
	if l.parcel.size > 0 {
		ch.CountInput(change * int(l.parcel.charge().memory))
	}
}

func (in *inbound) holdsInput() bool { return in.stoppedBy(stopHeld) }

// hold keeps input from the socket. Past maxHeldDatagrams it drops datagrams, as a full socket would.
func (in *inbound) hold(ch *Channel, datagram *Datagram, p []byte) {
	switch b := &in.more().inbox; {
	case datagram == nil:
		b.put(ch, letter{event: onRead, parcel: keep(nil, [][]byte{p})})
	case b.heldBytes < maxHeldDatagrams:
		b.put(ch, letter{event: onRead, parcel: keep(datagram, nil)})
	}
	in.stop(ch, stopHeld)
}

func (in *inbound) deliverHeld(ch *Channel) {
	for in.holdsInput() && in.wanted(ch) {
		b := &in.rare.inbox
		l, _ := b.take(ch, (*letter).isHeldInput)
		if b.heldBytes == 0 {
			in.stops.And(^uint32(stopHeld))
		}
		datagram, _ := l.parcel.msg.(*Datagram)
		in.deliver(ch, datagram, l.parcel.bytes())
		l.parcel.release()
	}
}

// raise has err delivered to OnError when the channel is next served.
func (in *inbound) raise(ch *Channel, err error) {
	in.more().inbox.put(ch, letter{event: onError, value: err})
	ch.service.notify(ch)
}

// deliverErrors delivers the errors that have been raised, and not those that they lead to.
func (in *inbound) deliverErrors(ch *Channel) {
	if in.rare == nil {
		return
	}
	for range in.rare.inbox.errors {
		l, _ := in.rare.inbox.take(ch, (*letter).isRaised)
		ch.pipeline.fire(nil, onError, l.value)
	}
}

// postpone keeps an event for a handler that cannot take it now.
func (in *inbound) postpone(to *Context, event eventSet, value any) {
	l := letter{to: to, event: event, value: value}
	if b, _ := value.(*Buffer); event == onRead && b != nil {
		l.value, l.parcel = nil, keep(nil, [][]byte{b.data})
	} else if event == onRead && value != nil {
		l.value, l.parcel = nil, keep(value, nil)
	}
	to.in |= inOwed
	in.more().inbox.put(to.ch, l)
}

// deliverPostponed delivers, in order, the events whose handlers can now take them. It
// loops rather than recurses when they lead to more.
func (in *inbound) deliverPostponed(ch *Channel) {
	if in.rare == nil || in.rare.inbox.delivering {
		return
	}
	b := &in.rare.inbox
	b.delivering = true
	defer func() { b.delivering = false }()
	for rounds := len(b.letters) + maxPostponedRounds; !ch.life.closeQueued(); rounds-- {
		l, found := b.take(ch, (*letter).isDue)
		if !found {
			return
		}
		if !slices.ContainsFunc(b.letters, func(other letter) bool { return other.to == l.to }) {
			l.to.in &^= inOwed
		}
		if rounds > 0 {
			l.deliver(ch)
		} else {
			ch.crash(errEndlessEvents)
		}
	}
}

func (l letter) deliver(ch *Channel) {
	defer l.parcel.release()
	value := l.value
	if l.parcel.msg != nil {
		value = l.parcel.msg
	} else if l.parcel.buffer != nil {
		b := ch.loop.lender.lend(l.parcel.bytes())
		defer ch.loop.lender.takeBack(b)
		value = b
	}
	if l.event == onRead {
		ch.in.openBatch(ch)
	}
	ch.pipeline.redeliver(l.to, l.event, value)
}

// discard drops what still waits for a finished channel.
func (in *inbound) discard(ch *Channel) {
	if in.rare != nil {
		in.rare.inbox.letters = nil
	}
	ch.forgetInput()
}
