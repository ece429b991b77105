package core

// This file owns the goroutines that wait for a channel to be writable. Only the
// first is woken, and it wakes the next when it has written. So they are served
// in order, at the same cost however many wait.

import (
	"context"
	"sync/atomic"
)

// writerLine is guarded by its mailbox's lock.
type writerLine struct {
	length      atomic.Int32
	first, last *waitingWriter
}

type waitingWriter struct {
	prev, next *waitingWriter
	turn       chan struct{}
}

func (l *writerLine) occupied() bool { return l.length.Load() > 0 }

func (l *writerLine) join(w *waitingWriter) {
	if w.prev = l.last; l.last == nil {
		l.first = w
	} else {
		l.last.next = w
	}
	l.last = w
	l.length.Add(1)
}

func (l *writerLine) leave(w *waitingWriter) {
	if w.prev == nil {
		l.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		l.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	l.length.Add(-1)
	w.prev, w.next = nil, nil
}

func (l *writerLine) wakeFirst() {
	if l.first != nil {
		select {
		case l.first.turn <- struct{}{}:
		default:
		}
	}
}

func (ch *Channel) writersMustWait() bool { return ch.meter.unwritable() && !ch.life.sealed() }

// inTurn calls write when the channel is writable, or never will be, and the
// goroutines that came earlier have had their turn.
func (ch *Channel) inTurn(ctx context.Context, write func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !ch.writersMustWait() && !ch.mail.writersWait() {
		return write()
	}
	// A pooled channel would be fatal to a program that is tested with synctest.
	w := &waitingWriter{turn: make(chan struct{}, 1)}
	ch.mail.withWriters(func(line *writerLine) {
		if line.join(w); line.first == w && !ch.writersMustWait() {
			line.wakeFirst()
		}
	})
	defer ch.mail.withWriters(func(line *writerLine) {
		wasFirst := line.first == w
		if line.leave(w); wasFirst && !ch.writersMustWait() {
			line.wakeFirst()
		}
	})
	for {
		select {
		case <-w.turn:
			if !ch.writersMustWait() {
				return write()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
