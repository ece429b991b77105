package core

// This file owns the line of goroutines that wait for a channel to be writable. Only the
// first is woken, and it wakes the next when it has written. So they are served in order,
// and each costs the same however many wait.

import (
	"context"
	"sync/atomic"

	"github.com/gyre/gyre/internal/linkedlist"
)

// writerLine is guarded by its mailbox's lock, except that occupied needs no lock.
type writerLine struct {
	nonEmpty atomic.Bool
	waiting  linkedlist.List[chan struct{}]
}

// A waitingWriter holds the Go channel on which its goroutine is woken.
type waitingWriter = linkedlist.Node[chan struct{}]

func (l *writerLine) occupied() bool { return l.nonEmpty.Load() }

// join adds w at the back, and reports whether it is also the first.
func (l *writerLine) join(w *waitingWriter) (isFirst bool) {
	l.waiting.PushBack(w)
	l.nonEmpty.Store(true)
	return l.waiting.First() == w
}

// leave takes w out, and reports whether it was the first.
func (l *writerLine) leave(w *waitingWriter) (wasFirst bool) {
	wasFirst = l.waiting.First() == w
	l.waiting.Remove(w)
	l.nonEmpty.Store(l.waiting.Len() > 0)
	return wasFirst
}

func (l *writerLine) wakeFirst() {
	if first := l.waiting.First(); first != nil {
		select {
		case first.Value <- struct{}{}:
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
	// The Go channel is not pooled, because testing/synctest ends a program that uses one
	// outside the bubble that made it.
	w := &waitingWriter{Value: make(chan struct{}, 1)}
	ch.mail.withWriters(func(line *writerLine) {
		if line.join(w) && !ch.writersMustWait() {
			line.wakeFirst()
		}
	})
	defer ch.mail.withWriters(func(line *writerLine) {
		if line.leave(w) && !ch.writersMustWait() {
			line.wakeFirst()
		}
	})
	for {
		select {
		case <-w.Value:
			if !ch.writersMustWait() {
				return write()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
