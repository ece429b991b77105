package core

// This file owns the inbound events that a handler could not be given at once. Either the
// handler was in the middle of a call, or a Close was waiting in the mailbox.

import (
	"errors"
	"slices"
)

// maxPostponedRounds bounds a chain of events that each cause the next. Past it the channel
// is closed, so that handlers that keep firing at each other cannot hold up the loop.
const maxPostponedRounds = 1 << 16

var errEndlessEvents = errors.New("gyre: the handlers keep firing events at each other without end")

type postponed struct {
	events     []postponedEvent
	delivering bool
}

type postponedEvent struct {
	to     *Context
	event  eventSet
	value  any    // a user event or an error
	parcel parcel // a message, with a copy of its lent bytes
}

func (p *postponed) add(to *Context, event eventSet, value any) {
	e := postponedEvent{to: to, event: event, value: value}
	if b, isBuffer := value.(*Buffer); event == onRead && isBuffer && b != nil {
		e.value, e.parcel = nil, keep(nil, [][]byte{b.data})
	} else if event == onRead && value != nil {
		e.value, e.parcel = nil, keep(value, nil)
	}
	to.in.set(inOwed, true)
	p.events = append(p.events, e)
}

// deliverAll delivers, in order, the events whose handlers can now take them. It
// loops rather than recurses when they lead to more.
func (p *postponed) deliverAll(ch *Channel) {
	if p.delivering {
		return
	}
	p.delivering = true
	defer func() { p.delivering = false }()
	for rounds := len(p.events) + maxPostponedRounds; !ch.life.closeQueued(); rounds-- {
		at := slices.IndexFunc(p.events, func(e postponedEvent) bool { return e.to.calls == 0 })
		if at < 0 {
			return
		}
		if rounds == 0 {
			p.events = nil
			ch.crash(errEndlessEvents)
			return
		}
		e := p.events[at]
		if at == 0 {
			p.events[0], p.events = postponedEvent{}, p.events[1:]
		} else {
			p.events = slices.Delete(p.events, at, at+1)
		}
		e.to.in.set(inOwed, slices.ContainsFunc(p.events, func(other postponedEvent) bool { return other.to == e.to }))
		e.deliver(ch)
	}
}

func (e postponedEvent) deliver(ch *Channel) {
	defer e.parcel.release()
	value := e.value
	if e.parcel.msg != nil {
		value = e.parcel.msg
	} else if e.parcel.buffer != nil {
		b := ch.loop.lender.lend(e.parcel.bytes())
		defer ch.loop.lender.takeBack(b)
		value = b
	}
	if e.event == onRead {
		ch.in.openBatch(ch)
	}
	ch.pipeline.redeliver(e.to, e.event, value)
}
