// This file owns Body, which carries an inbound body from its connection to the
// program, on the loop or on a goroutine.

package http1

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/gyre/gyre/core"
)

// maxUnread is how much of a body waits for the program before reading pauses.
const maxUnread = 64 << 10

// A Body is the content of an inbound request or response. Take it in one of four
// ways: Gather it, Stream it, Read it on a goroutine, or pass it on with
// [ResponseWriter.Relay] or as a [ClientRequest]'s Stream. Until then the connection
// buffers about 64 KiB of it, and then stops reading.
//
// Any goroutine may call its methods. Callbacks run on the connection's loop,
// perhaps before the method returns.
type Body struct {
	ch     *core.Channel
	source bodySource // nil if there never was any content
	length int64

	mu        sync.Mutex
	unread    bytes.Buffer
	counted   int  // how many unread bytes are counted against the input budget
	uncounted bool // the connection has moved on, so nothing is counted any more
	trailer   Header
	err       error // io.EOF or a failure, once no more will come
	taken     bool
	closed    bool
	dropped   int64 // bytes that arrived for a closed body
	pauses    int
	piece     func([]byte)
	end       func(error)
	calling   bool                   // piece or end is running
	arrival   *core.Future[struct{}] // what Read waits for
	arrived   func(struct{}, error)
}

// bodySource is the exchange that a body belongs to. Any goroutine may call it,
// without the body's lock.
type bodySource interface {
	// bodyWanted says that the program has begun to take the body.
	bodyWanted()
	// bodyChanged says that the body has room again, or has been closed.
	bodyChanged()
	// abort ends the exchange.
	abort(cause error)
}

var errBodyTaken = errors.New("http1: the body is being taken in another way already")

func newBody(ch *core.Channel, source bodySource, length int64) *Body {
	return &Body{ch: ch, source: source, length: length}
}

func emptyBody(ch *core.Channel, length int64) *Body {
	return &Body{ch: ch, length: length, err: io.EOF}
}

// ContentLength returns the length that the head declared, or -1 if it declared none.
func (b *Body) ContentLength() int64 { return b.length }

// Trailer returns the fields that followed a chunked body. It is empty until the
// body has ended.
func (b *Body) Trailer() *Header {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != io.EOF {
		return &Header{}
	}
	return &b.trailer
}

// Stream calls piece with each part of the body as it arrives. The bytes are lent until
// piece returns. Stream then calls end, once, with nil if the body was whole.
func (b *Body) Stream(piece func(p []byte), end func(err error)) {
	if piece == nil || end == nil {
		panic("http1: Body.Stream was given a nil function")
	}
	b.mu.Lock()
	taken := b.taken
	if b.taken = true; !taken {
		b.piece, b.end = piece, end
	}
	b.mu.Unlock()
	if taken {
		onLoop(b.ch.Loop(), func() { end(errBodyTaken) })
		return
	}
	if b.source != nil {
		b.source.bodyWanted()
	}
	onLoop(b.ch.Loop(), b.drain)
}

// Gather calls then, once, with the whole body, which it may keep. A body of more
// than limit bytes fails with a [*ProtocolError]. When a request's body fails, the
// server has answered already.
func (b *Body) Gather(limit int, then func(body []byte, err error)) {
	var whole []byte
	var failure error
	largest := limit
	if b.length >= 0 {
		largest = int(min(b.length, int64(limit)))
	}
	refuse := func() {
		failure = bodyTooLarge(int64(limit))
		b.source.abort(failure)
		_ = b.Close()
	}
	if b.source != nil && b.length > int64(limit) {
		refuse()
	}
	b.Stream(func(p []byte) {
		if len(p) > limit-len(whole) {
			refuse()
			return
		}
		if size := len(whole) + len(p); size > cap(whole) {
			// Memory doubles with what has arrived, and never follows a declared length alone.
			room := min(max(size, 2*len(whole)), largest)
			b.ch.CountInput(room - cap(whole))
			whole = append(make([]byte, 0, room), whole...)
		}
		whole = append(whole, p...)
	}, func(err error) {
		b.ch.CountInput(-cap(whole))
		if failure != nil {
			err = failure
		}
		if err != nil {
			whole = nil
		}
		then(whole, err)
	})
}

// Pause stops Stream's callbacks, and so the peer, until resume is called. Pauses
// are counted, and calling resume again does nothing.
func (b *Body) Pause() (resume func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pauses++
	return sync.OnceFunc(func() {
		b.mu.Lock()
		b.pauses--
		b.mu.Unlock()
		later(b.ch.Loop(), b.drain)
	})
}

// Read implements [io.Reader] for goroutines. On one of the group's loops it fails
// with [core.ErrOnLoop] rather than wait.
func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.taken {
		if b.taken = true; b.source != nil {
			b.unlocked(b.source.bodyWanted)
		}
	}
	for b.unread.Len() == 0 && b.outcome() == nil && b.piece == nil && len(p) > 0 {
		if b.arrival == nil {
			b.arrival, b.arrived = core.NewPromise[struct{}](b.ch.Loop())
		}
		arrival := b.arrival
		b.unlocked(func() { _, err = arrival.Wait(context.Background()) })
		if err != nil {
			return 0, err
		}
	}
	if b.piece != nil {
		return 0, errBodyTaken
	}
	wasFull := b.unread.Len() >= maxUnread
	n, _ = b.unread.Read(p)
	if b.unread.Len() == 0 {
		if err = b.outcome(); err != nil {
			b.unread = bytes.Buffer{}
		}
	}
	b.count()
	if wasFull && b.unread.Len() < maxUnread {
		b.unlocked(b.source.bodyChanged)
	}
	return n, err
}

// Close drops what has not been taken. A server reads and discards up to 256 KiB more, to
// keep the connection. A client closes the connection unless the whole body had arrived.
func (b *Body) Close() error {
	b.mu.Lock()
	done := b.closed || b.err != nil && b.unread.Len() == 0
	if !done {
		b.closed, b.unread = true, bytes.Buffer{}
		b.count()
		b.wakeReader()
	}
	streamed := b.end != nil
	b.mu.Unlock()
	if streamed {
		later(b.ch.Loop(), b.drain)
	}
	if !done {
		b.source.bodyChanged()
	}
	return nil
}

// unlocked calls f without the lock that its caller holds.
func (b *Body) unlocked(f func()) {
	b.mu.Unlock()
	defer b.mu.Lock()
	f()
}

// outcome returns what a reader gets after the unread bytes: io.EOF, a failure, or nil if
// more may come.
func (b *Body) outcome() error {
	if b.closed && (b.err == nil || b.err == io.EOF) {
		return ErrBodyClosed
	}
	return b.err
}

// count keeps the channel's input budget in step with the unread bytes.
func (b *Body) count() {
	held := b.unread.Len()
	if b.uncounted {
		held = 0
	}
	if held != b.counted {
		b.ch.CountInput(held - b.counted)
		b.counted = held
	}
}

func (b *Body) wakeReader() {
	if b.arrived != nil {
		b.arrived(struct{}{}, nil)
		b.arrival, b.arrived = nil, nil
	}
}

// The connection calls the methods below, on its loop.

// push gives p to Stream's callback if that can take it now, and otherwise keeps a copy.
func (b *Body) push(p []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		b.dropped += int64(len(p))
	case b.piece != nil && b.pauses == 0 && b.unread.Len() == 0 && !b.calling:
		piece := b.piece
		b.call(func() { piece(p) })
	default:
		b.unread.Write(p)
		b.count()
		b.wakeReader()
	}
}

// finish records that no more will come. err is io.EOF if the body is whole.
func (b *Body) finish(err error, trailer Header) {
	b.mu.Lock()
	if b.err == nil {
		b.err, b.trailer = err, trailer
	}
	b.wakeReader()
	b.mu.Unlock()
	b.drain()
}

// drain gives Stream's callbacks what has waited for them.
func (b *Body) drain() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end == nil || b.calling {
		return
	}
	if b.pauses == 0 && b.unread.Len() > 0 {
		piece, waiting := b.piece, b.unread.Bytes()
		b.unread = bytes.Buffer{}
		b.count()
		b.call(func() { piece(waiting) })
	}
	if err := b.outcome(); err == nil {
		b.unlocked(b.source.bodyChanged)
	} else if b.unread.Len() == 0 && (b.pauses == 0 || err != io.EOF) {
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
					b.panicked(panicError(value))
				}
			}()
		}
		callback()
	})
	b.calling = false
}

// panicked ends the exchange for a callback's panic. The channel logs a panic that it
// fails for, but the exchange may have ended already. The panic is then raised again in
// a task of its own, which the loop logs.
func (b *Body) panicked(cause *core.PanicError) {
	b.source.abort(cause)
	_ = b.Close()
	later(b.ch.Loop(), func() {
		if !errors.Is(b.ch.Err(), cause) {
			panic(fmt.Sprintf("%v, in a callback of an http1.Body:\n%s", cause.Value, cause.Stack))
		}
	})
}

// bodyState is what a connection needs to know of a body.
type bodyState struct {
	full     bool // reading should pause
	taken    bool
	streamed bool // callbacks are waiting for it
	closed   bool
	arrived  bool // no more of it will come
	dropped  int64
}

func (b *Body) state() bodyState {
	b.mu.Lock()
	defer b.mu.Unlock()
	full := !b.closed && (b.pauses > 0 || b.unread.Len() >= maxUnread)
	return bodyState{full: full, taken: b.taken, streamed: b.end != nil && !b.closed, closed: b.closed, arrived: b.err != nil, dropped: b.dropped}
}

// disown stops counting the unread bytes against a connection that has moved on.
func (b *Body) disown() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.uncounted = true
	b.count()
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
