// This file owns the connection's side of a Body: feeding it, asking after it and taking it back.

package http1

import (
	"bytes"
	"io"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// push gives p to Stream's callback if that can take it now, and otherwise keeps a copy.
func (b *Body) push(p []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.pushed
	b.pushed += int64(len(p))
	if before>>10 != b.pushed>>10 {
		// The budget takes a decrease for progress. With one for each KiB, it closes silent
		// peers before one that is sending.
		b.ch.CountInput(1)
		b.ch.CountInput(-1)
	}
	switch {
	case b.closed:
	case b.taken && b.overLimit():
		b.refuse()
	case b.piece != nil && b.pauses == 0 && b.unread.Len() == 0 && !b.calling && b.loop == b.ch.Loop():
		piece := b.piece
		b.call(func() { piece(p) })
	default:
		first := b.unread.Len() == 0
		b.unread.Write(p)
		b.count()
		b.wakeReader()
		if first && b.piece != nil && b.pauses == 0 {
			b.unlocked(func() { core.Post(b.loop, b.drain) })
		}
	}
}

// finish records that no more will come. err is io.EOF if the body is whole.
func (b *Body) finish(err error, trailer Header) {
	b.mu.Lock()
	if b.err == nil {
		b.err, b.trailer = err, trailer
	}
	b.wakeReader()
	streamed := b.end != nil
	b.mu.Unlock()
	if streamed {
		onLoop(b.loop, b.drain)
	}
}

// drain gives Stream's callbacks what has waited for them, and has the connection read on.
func (b *Body) drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.calling {
		return
	}
	if b.end != nil && b.pauses == 0 && b.unread.Len() > 0 {
		piece, waiting := b.piece, b.unread.Bytes()
		b.unread = bytes.Buffer{}
		b.count()
		b.call(func() { piece(waiting) })
	}
	if b.source != nil && !b.uncounted {
		b.unlocked(b.source.bodyChanged)
	}
	if err := b.outcome(); err != nil && b.end != nil && b.unread.Len() == 0 && (b.pauses == 0 || err != io.EOF) {
		if err == io.EOF {
			err = nil
		}
		end := b.end
		b.end = nil
		b.call(func() { end(err) })
	}
}

// call runs one of the program's callbacks without the lock, which the caller holds.
func (b *Body) call(callback func()) {
	b.calling = true
	b.unlocked(func() {
		if b.source != nil {
			defer func() {
				if value := recover(); value != nil {
					cause := panicError(value)
					b.source.abort(cause)
					_ = b.Close()
					logFault(b.ch, cause)
				}
			}()
		}
		callback()
	})
	b.calling = false
}

// bodyState is what a connection needs to know of a body.
type bodyState struct {
	full     bool // reading should pause
	taken    bool
	streamed bool // callbacks are waiting for it
	closed   bool
	arrived  bool // no more of it will come
	unread   int
	pushed   int64
	limit    int64
}

func (b *Body) state() bodyState {
	b.mu.Lock()
	defer b.mu.Unlock()
	unread := b.unread.Len()
	return bodyState{
		full:  !b.closed && (b.pauses > 0 && !b.read() || unread >= maxUnread),
		taken: b.taken, streamed: b.end != nil && !b.closed, closed: b.closed, arrived: b.err != nil,
		unread: unread, pushed: b.pushed, limit: b.limit,
	}
}

// read reports whether the body is being taken by Read, which Pause does not concern.
func (b *Body) read() bool { return b.taken && b.piece == nil }

// disown stops counting the unread bytes against a connection that has moved on.
func (b *Body) disown() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uncounted = true
	b.count()
}

// setLimit changes the limit, from any goroutine.
func (b *Body) setLimit(limit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit, b.chosen = limit, true
}

// liftLimit removes the limit, unless setLimit has chosen it.
func (b *Body) liftLimit() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.chosen {
		b.limit = settings.NoLimit
	}
}

// takeWhole takes the content of a body that has arrived whole, and that nobody has begun to take.
func (b *Body) takeWhole() (content []byte, ok bool) {
	b.mu.Lock()
	ok = b.err == io.EOF && !b.taken && !b.closed && b.pauses == 0 && !b.overLimit()
	b.taken = b.taken || ok
	b.mu.Unlock()
	if !ok {
		return nil, false
	}
	return b.takeUnread(), true
}

// takeUnread removes and returns what the program has not taken.
func (b *Body) takeUnread() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	unread := b.unread.Bytes()
	b.unread = bytes.Buffer{}
	b.count()
	return unread
}
