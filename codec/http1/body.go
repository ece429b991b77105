// This file owns Body, which carries an inbound body from its connection to the
// program, on the loop or on a goroutine.

package http1

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

const (
	// maxUnread is how much of a body waits for the program before reading pauses.
	maxUnread = 64 << 10
	// bodyStride is how much of a body counts as progress: a server must get that much within
	// the body timeout, and a reader reports each time that it has taken as much.
	bodyStride = 16 << 10
)

// A Body is the content of an inbound request or response. Take it in one of four
// ways: Gather it, Stream it, Read it on a goroutine, or pass it on with
// [ResponseWriter.Relay] or as a [ClientRequest]'s Stream. Until then the connection
// buffers about 64 KiB of it, and then stops reading.
//
// Any goroutine may call its methods. Callbacks run on the connection's loop,
// perhaps before the method returns.
type Body struct {
	loop   core.EventLoop // runs the callbacks
	ch     *core.Channel  // delivers the content, and has it counted
	source bodySource     // nil if there never was any content
	header *Header        // the fields of its head, unless nil
	length int64

	mu        sync.Mutex
	unread    bytes.Buffer
	counted   int  // how much memory is counted against the input budget
	uncounted bool // the connection has moved on, so nothing is counted any more
	trailer   Header
	err       error // io.EOF or a failure, once no more will come
	taken     bool
	closed    bool
	chosen    bool  // the limit is this body's own
	pushed    int64 // how many bytes have arrived
	limit     int64 // applies once the body is taken, so that the program can change it first
	gathered  int64 // the limit that was given to Gather
	refused   error // the body has passed its limit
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

// init prepares a zero Body. Without a source it is empty.
func (b *Body) init(loop core.EventLoop, ch *core.Channel, source bodySource, length int64) {
	b.loop, b.ch, b.source, b.length = loop, ch, source, length
	b.limit, b.gathered = settings.NoLimit, settings.NoLimit
	if source == nil {
		b.err = io.EOF
	}
}

func newBody(loop core.EventLoop, ch *core.Channel, source bodySource, length int64) *Body {
	b := &Body{}
	b.init(loop, ch, source, length)
	return b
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

// forwardedTrailer returns the trailers that a proxy may pass on.
func (b *Body) forwardedTrailer() Header {
	if trailer := b.Trailer(); trailer.Len() > 0 {
		return trailer.forwarded(cmp.Or(b.header, trailer))
	}
	return Header{}
}

// Stream calls piece with each part of the body as it arrives. The bytes are lent until
// piece returns. Stream then calls end, once, with nil if the body was whole.
func (b *Body) Stream(piece func(p []byte), end func(err error)) {
	if piece == nil || end == nil {
		panic("http1: Body.Stream was given a nil function")
	}
	b.stream(settings.NoLimit, piece, end)
}

func (b *Body) stream(limit int64, piece func([]byte), end func(error)) {
	b.mu.Lock()
	taken := b.taken
	if !taken {
		b.piece, b.end, b.gathered = piece, end, limit
		b.take()
	}
	b.mu.Unlock()
	if taken {
		onLoop(b.loop, func() { end(errBodyTaken) })
	} else {
		onLoop(b.loop, b.drain)
	}
}

// take asks for the content, unless it is known to be too large. The caller holds the lock.
func (b *Body) take() {
	b.taken = true
	if b.overLimit() {
		b.refuse()
	} else if b.source != nil {
		b.unlocked(b.source.bodyWanted)
	}
}

func (b *Body) overLimit() bool {
	return b.source != nil && !b.closed && max(b.length, b.pushed) > min(b.limit, b.gathered)
}

// refuse fails a body that is too large. The exchange is told first, so that whoever hears of
// the failure finds the request answered.
func (b *Body) refuse() {
	refusal := bodyTooLarge(b.gathered)
	if max(b.length, b.pushed) > b.limit {
		refusal = bodyTooLarge(b.limit)
	}
	b.refused = refusal
	b.unlocked(func() {
		b.source.abort(refusal)
		_ = b.Close()
	})
}

// Gather calls then, once, with the whole body, which it may keep. A body of more
// than limit bytes fails with a [*ProtocolError]. When a request's body fails, the
// server has answered already.
func (b *Body) Gather(limit int, then func(body []byte, err error)) {
	if state := b.state(); state.arrived && max(b.length, state.pushed) <= int64(limit) && b.loop.InEventLoop() {
		if whole, ok := b.takeWhole(); ok {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.call(func() { then(whole, nil) })
			return
		}
	}
	var whole []byte
	largest := limit
	if b.length >= 0 {
		largest = int(min(b.length, int64(limit)))
	}
	b.stream(int64(limit), func(p []byte) {
		if size := len(whole) + len(p); size > cap(whole) {
			// Memory doubles with what has arrived, and never follows a declared length alone.
			room := max(size, min(2*len(whole), largest))
			b.ch.CountInput(room - cap(whole))
			whole = append(make([]byte, 0, room), whole...)
		}
		whole = append(whole, p...)
	}, func(err error) {
		b.ch.CountInput(-cap(whole))
		if err != nil {
			whole = nil
		}
		then(whole, err)
	})
}

// Pause stops Stream's callbacks, and so the peer, until resume is called. Pauses
// are counted, and calling resume again does nothing. They do not hold Read back.
func (b *Body) Pause() (resume func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pauses++
	return sync.OnceFunc(func() {
		b.mu.Lock()
		b.pauses--
		b.mu.Unlock()
		core.Post(b.loop, b.drain)
	})
}

// Read implements [io.Reader] for goroutines. On one of the group's loops it fails
// with [core.ErrOnLoop] rather than wait.
func (b *Body) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.taken {
		b.take()
	}
	for b.unread.Len() == 0 && b.outcome() == nil && b.piece == nil && len(p) > 0 {
		if b.arrival == nil {
			b.arrival, b.arrived = core.NewPromise[struct{}](b.loop)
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
	before := b.unread.Len()
	n, _ = b.unread.Read(p)
	if b.unread.Len() == 0 {
		err = b.outcome()
	}
	if err != nil {
		b.unread = bytes.Buffer{}
		b.count()
	}
	if left := b.unread.Len(); n > 0 && !b.uncounted && (left == 0 || left/bodyStride < before/bodyStride) {
		b.unlocked(b.source.bodyChanged)
	}
	return n, err
}

// Close drops what has not been taken. If little is still to come, that is read and
// discarded, to keep the connection.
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
		core.Post(b.loop, b.drain)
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
	switch {
	case b.closed && b.refused != nil:
		return b.refused
	case b.closed && (b.err == nil || b.err == io.EOF):
		return ErrBodyClosed
	}
	return b.err
}

// count keeps the channel's input budget in step with the memory of the unread bytes.
func (b *Body) count() {
	held := b.unread.Cap()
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
