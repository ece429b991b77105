// This file owns ResponseWriter, the ways in which a handler answers.

package http1

import (
	"cmp"

	"github.com/gyre/gyre/core"
)

// A ResponseWriter answers one request, at once or later. Give a whole answer with
// Respond or RespondText, pass a body on with Relay, or stream one with Start,
// Write and End. The connection's next request waits until the answer has ended.
//
// It is a small value that may be copied, and any goroutine may call its methods.
// The first answer wins, and later ones fail with [ErrAnswered]. Any other error
// means that the connection is ending, so it need not be handled: the client has
// gone, or the answer was invalid and has been logged and replaced by a 500.
type ResponseWriter struct {
	x          *exchange
	loop       core.EventLoop
	generation uint32
}

// lock takes the exchange's lock if the answer has come no further than stage.
// Otherwise it returns why nothing can be sent, and holds no lock.
func (w ResponseWriter) lock(stage sendStage) error {
	x := w.x
	x.mu.Lock()
	err := ErrAnswered
	if x.generation.Load() == w.generation {
		promised := x.relayed != nil && stage == headUnsent // Relay has claimed the answer, though its head may be unsent
		if x.stage <= stage && !promised {
			x.onLoop = w.loop.InEventLoop()
			return nil
		}
		err = cmp.Or(x.err, err)
	}
	x.mu.Unlock()
	return err
}

// Header returns the fields of the answer, to be set before it starts. The server
// adds Date and the framing. "Connection: close" ends the connection afterwards.
func (w ResponseWriter) Header() *Header {
	if w.x.generation.Load() != w.generation {
		return &Header{}
	}
	return &w.x.header
}

// Trailer returns the fields that End sends behind a chunked body.
func (w ResponseWriter) Trailer() *Header {
	if w.x.generation.Load() != w.generation {
		return &Header{}
	}
	return &w.x.trailer
}

// Respond gives the whole answer. It copies body, and never waits. An answer to
// HEAD declares the body's length and leaves it out.
func (w ResponseWriter) Respond(status int, body []byte) error {
	if err := w.lock(headUnsent); err != nil {
		return err
	}
	return w.x.unlock(w.x.respond(status, body))
}

// RespondText is Respond for text, with a Content-Type of plain UTF-8 unless
// another has been set.
func (w ResponseWriter) RespondText(status int, text string) error {
	if err := w.lock(headUnsent); err != nil {
		return err
	}
	if h := &w.x.header; !h.Has("Content-Type") {
		h.Add("Content-Type", "text/plain; charset=utf-8")
	}
	w.x.plain = append(w.x.plain[:0], text...)
	return w.x.unlock(w.x.respond(status, w.x.plain))
}

func (x *exchange) respond(status int, body []byte) error {
	head, err := x.start(status, int64(len(body)), false)
	if err == nil {
		err = x.put(head, body)
	}
	if err != nil {
		return err
	}
	return x.finishAnswer(nil)
}

// Inform sends an interim response, such as 103, with fields of its own or nil. A
// client of HTTP/1.0 is not sent any.
func (w ResponseWriter) Inform(status int, fields *Header) error {
	if err := w.lock(headUnsent); err != nil {
		return err
	}
	x := w.x
	if status >= 200 || status == 101 {
		return x.unlock(invalid("the status %d is not an interim one", status))
	}
	head, _, err := appendResponse(x.scratch, responseLine{status: status}, cmp.Or(fields, &Header{}), &x.terms, nil)
	if err == nil && !x.terms.http10 {
		x.continueOwed = x.continueOwed && status != 100
		err = x.emit(head, nil, nil)
	}
	return x.unlock(err)
}

// Start sends the head of an answer whose body follows by Write or WriteFile, until
// End. length is the body's size, or -1 if that is not known.
func (w ResponseWriter) Start(status int, length int64) error {
	if err := w.lock(headUnsent); err != nil {
		return err
	}
	return w.x.unlock(w.x.startStream(status, length))
}

func (x *exchange) startStream(status int, length int64) error {
	head, err := x.start(status, length, true)
	if err != nil {
		return err
	}
	x.stage = headSent
	return x.emit(head, nil, nil)
}

// lockBody takes the lock for writing a piece of body. If no head has been sent, it sends
// the one that Relay was given, or else a 200.
func (w ResponseWriter) lockBody() error {
	err := w.lock(headSent)
	if err == nil && w.x.stage == headUnsent {
		status, length := 200, int64(unknownLength)
		if w.x.relayed != nil {
			status, length = w.x.relayStatus, w.x.relayed.ContentLength()
		}
		if err = w.x.startStream(status, length); err != nil {
			return w.x.unlock(err)
		}
	}
	return err
}

// Write sends a piece of the body, after Start(200, -1) if need be. It copies p. On
// a goroutine it waits while the client is behind. On a loop it never waits, so a
// producer there should stop when Writable is false, until WhenWritable.
func (w ResponseWriter) Write(p []byte) (n int, err error) { return writeWaiting(w, p) }

func (w ResponseWriter) offer(p []byte) (room *core.Future[struct{}], err error) {
	if err := w.lockBody(); err != nil {
		return nil, err
	}
	if err = w.x.put(w.x.scratch, p); err == nil {
		room = w.x.whenWritable()
	}
	return room, w.x.unlock(err)
}

// WriteFile is Write for a region of a file, which goes by sendfile where that can
// serve. It never waits. Close the file when the future has completed.
func (w ResponseWriter) WriteFile(region core.FileRegion) *core.Future[struct{}] {
	if err := w.lockBody(); err != nil {
		return failed[struct{}](w, err)
	}
	x, conn := w.x, w.x.conn
	sent, err := x.putFile(region)
	later(x.loop, conn.watchOutput) // a queued file does not make the channel unwritable, which is the usual trigger
	if x.unlock(err) != nil {
		return failed[struct{}](w, err)
	}
	// If the region fails, the client would take later bytes for the file's content.
	sent.OnComplete(func(_ struct{}, err error) {
		if err != nil {
			conn.c.Channel().Abort(err)
		}
	})
	return sent
}

// Writable reports whether the answer is open and the client keeps up with it.
func (w ResponseWriter) Writable() bool {
	if w.lock(headSent) != nil {
		return false
	}
	defer w.x.mu.Unlock()
	return w.x.c.Channel().Writable()
}

// WhenWritable returns a future that completes once the client has caught up, or
// fails when the answer can go no further.
func (w ResponseWriter) WhenWritable() *core.Future[struct{}] {
	if err := w.lock(headSent); err != nil {
		return failed[struct{}](w, err)
	}
	defer w.x.mu.Unlock()
	if room := w.x.whenWritable(); room != nil {
		return room
	}
	return completed(w.x.loop, struct{}{}, nil)
}

// End ends a streamed answer, with the fields of Trailer.
func (w ResponseWriter) End() error { return w.complete(w.Trailer()) }

func (w ResponseWriter) complete(trailer *Header) error {
	if err := w.lockBody(); err != nil {
		return err
	}
	return w.x.unlock(w.x.finishAnswer(trailer))
}

// Relay answers with an inbound body: that of this request, or that of a [Client]'s
// response. It streams the body and its trailers as fast as the client reads, and ends
// the answer. If either connection fails, so does the other.
func (w ResponseWriter) Relay(status int, body *Body) error {
	length := body.ContentLength() // before the lock, which a panic for nil would leave locked
	err := w.lock(headUnsent)
	if err == nil {
		// When the request's own body is echoed, the head waits for its first piece. A body
		// that is bad from its start, or never comes, can then still get an error status.
		if w.x.relayed, w.x.relayStatus = body, status; body != w.x.body {
			err = w.x.startStream(status, length)
		}
		err = w.x.unlock(err)
	}
	if err != nil {
		_ = body.Close()
		return err
	}
	relay(body, w)
	return nil
}

// Abort gives up an answer that has not ended, and closes the connection so that
// the client cannot take a part for the whole. If nothing was sent yet, the client
// gets a 500. cause is the channel's error; nil is [core.ErrAborted].
func (w ResponseWriter) Abort(cause error) { w.abort(cmp.Or(cause, core.ErrAborted)) }

func (w ResponseWriter) abort(cause error) {
	if w.lock(headSent) == nil {
		_ = w.x.unlock(abandoned{cause})
	}
}

// abandoned marks a cause that is not the fault of this connection's client, even
// if it is the ProtocolError of another connection.
type abandoned struct{ error }

func (a abandoned) Unwrap() error { return a.error }

// Upgrade accepts a request for which [Request.Upgrading] is true. It answers 200 to
// CONNECT, and otherwise 101, for which Header must name the protocol in an Upgrade field.
// Once any body of the request has been read, it hands the connection over as Hijack does.
func (w ResponseWriter) Upgrade(initialize core.Initializer) *core.Future[*core.Channel] {
	if err := w.lock(headUnsent); err != nil {
		return failed[*core.Channel](w, err)
	}
	x, status := w.x, 101
	if x.terms.connect {
		status = 200
	}
	x.sendContinue()
	head, _, err := appendResponse(x.scratch, responseLine{status: status}, &x.header, &x.terms, nil)
	if err == nil {
		err = x.emit(head, nil, nil)
	}
	return w.handOver(initialize, false, err)
}

// Hijack takes the connection from the server, and sends nothing. On the loop it
// calls initialize, which adds the handlers of the next protocol. The server's
// handler then leaves, and passes them the bytes that followed the request. If the
// client has gone by then, initialize is not called and the future fails.
func (w ResponseWriter) Hijack(initialize core.Initializer) *core.Future[*core.Channel] {
	if err := w.lock(headSent); err != nil {
		return failed[*core.Channel](w, err)
	}
	return w.handOver(initialize, true, nil)
}

// handOver asks the connection to give itself to initialize, unless err says that the
// answer has failed. It releases the lock that its caller took.
func (w ResponseWriter) handOver(initialize core.Initializer, atOnce bool, err error) *core.Future[*core.Channel] {
	x := w.x
	if err == nil && initialize == nil {
		err = errNilInitializer
	}
	future, complete := core.NewPromise[*core.Channel](x.loop)
	if err == nil {
		x.handOver, x.framer = &handOver{initialize, complete, atOnce}, framer{}
		err = x.finishAnswer(nil)
	}
	if x.unlock(err) != nil {
		complete(nil, err)
	}
	return future
}

// failed returns a future that has failed with err.
func failed[T any](w ResponseWriter, err error) *core.Future[T] {
	var zero T
	return completed(w.loop, zero, err)
}
