// This file owns ResponseWriter: the ways in which a handler answers, each of which becomes a step.

package http1

import (
	"cmp"
	"context"
	"errors"
	"io"
	"unsafe"

	"github.com/gyre/gyre/core"
)

// A ResponseWriter answers one request, at once or later. Give a whole answer with
// Respond or RespondText, pass a body on with Relay, or stream one with Start,
// Write and End. Over HTTP/1.1 the connection's next request waits until the answer has ended.
//
// It is a small value that may be copied, and any goroutine may call its methods.
// The first answer wins, and later ones fail with [ErrAnswered]. Any other error
// means that the exchange has failed, so it need not be handled: the client has
// gone, or the answer was invalid and has been logged and replaced by a 500.
type ResponseWriter struct{ x *exchange }

const plainText = "text/plain; charset=utf-8"

// Header returns the fields of the answer, to be set before it starts. The server
// adds Date and the framing. "Connection: close" ends an HTTP/1.1 connection afterwards.
func (w ResponseWriter) Header() *Header { return &w.x.header }

// Trailer returns the fields that are sent behind the body. If the body's length is declared,
// set them, or name them in a Trailer field, before the answer starts.
func (w ResponseWriter) Trailer() *Header { return &w.x.more().trailer }

// Respond gives the whole answer. It copies body, and never waits. An answer to
// HEAD declares the body's length and leaves it out.
func (w ResponseWriter) Respond(status int, body []byte) error {
	if err := w.x.lock(answerOpen); err != nil {
		return err
	}
	return w.x.commit(&step{status: status, length: int64(len(body)), header: &w.x.header, data: body, end: true})
}

// RespondText is Respond for text, with a Content-Type of plain UTF-8 unless
// another has been set.
func (w ResponseWriter) RespondText(status int, text string) error {
	if err := w.x.lock(answerOpen); err != nil {
		return err
	}
	h := &w.x.header
	if !h.Has("Content-Type") {
		h.Add("Content-Type", plainText)
	}
	body := unsafe.Slice(unsafe.StringData(text), len(text)) // outbound bytes are never altered
	return w.x.commit(&step{status: status, length: int64(len(body)), header: h, data: body, end: true})
}

// Inform sends an interim response, such as 103, with fields of its own or nil. A
// client of HTTP/1.0 is not sent any.
func (w ResponseWriter) Inform(status int, fields *Header) error {
	var own Header
	if fields != nil {
		own = *fields
	}
	if err := w.x.lock(answerOpen); err != nil {
		return err
	}
	return w.x.commit(&step{status: status, header: &own})
}

// Start sends the head of an answer whose body follows by Write or WriteFile, until
// End. length is the body's size, or -1 if that is not known.
func (w ResponseWriter) Start(status int, length int64) error {
	if err := w.x.lock(answerOpen); err != nil {
		return err
	}
	return w.x.commit(&step{status: status, length: length, header: &w.x.header})
}

// add sends a step of the body.
func (x *exchange) add(s *step) error {
	if err := x.lock(answerBegun); err != nil {
		return err
	}
	return x.commit(s)
}

// Write sends a piece of the body, after Start(200, -1) if need be. It copies p. On
// a goroutine it waits while the client is behind. On a loop it never waits, so a
// producer there should stop when Writable is false, until WhenWritable.
func (w ResponseWriter) Write(p []byte) (n int, err error) {
	for {
		piece := p[n:min(len(p), n+maxSlice)]
		if err := w.x.add(&step{data: piece}); err != nil {
			return n, err
		}
		n += len(piece)
		room, err := w.x.whenWritable()
		if room != nil {
			_, err = room.Wait(context.Background())
		}
		if err != nil && !errors.Is(err, core.ErrOnLoop) {
			return n, err
		}
		if n == len(p) {
			return n, nil
		}
	}
}

// WriteFile is Write for a region of a file, which goes by sendfile where that can
// serve. It never waits. Close the file when the future has completed.
func (w ResponseWriter) WriteFile(region core.FileRegion) *core.Future[struct{}] {
	sent, complete := core.NewPromise[struct{}](w.x.c.Loop())
	if err := w.x.add(&step{file: &fileStep{region, complete}}); err != nil {
		complete(struct{}{}, err)
	}
	return sent
}

// whenWritable returns the future to wait for before writing more, or nil if there is room.
func (x *exchange) whenWritable() (*core.Future[struct{}], error) {
	loop := x.c.Loop()
	if loop.InEventLoop() {
		x.noteRoom()
	}
	if err := x.lock(answerBegun); err != nil {
		return nil, err
	}
	defer x.mu.Unlock()
	e := x.extras.Load()
	if e == nil || e.hasRoom() {
		return nil, nil
	}
	if e.room == nil {
		e.room, e.makeRoom = core.NewPromise[struct{}](loop)
	}
	return e.room, nil
}

// Writable reports whether the answer is open and the client keeps up with it.
func (w ResponseWriter) Writable() bool {
	room, err := w.x.whenWritable()
	return room == nil && err == nil
}

// WhenWritable returns a future that completes once the client has caught up, or
// fails when the answer can go no further.
func (w ResponseWriter) WhenWritable() *core.Future[struct{}] {
	room, err := w.x.whenWritable()
	if room == nil {
		return completed(w.x.c.Loop(), struct{}{}, err)
	}
	return room
}

// End ends a streamed answer, with the fields of Trailer.
func (w ResponseWriter) End() error {
	return w.x.add(&step{end: true, trailer: w.x.trailers(Header{})})
}

// trailers returns those of a relayed body followed by the program's own, or nil for none.
func (x *exchange) trailers(relayed Header) *Header {
	if e := x.extras.Load(); e != nil && e.trailer.Len() > 0 {
		for name, value := range e.trailer.All() {
			relayed.Add(name, value)
		}
	}
	if relayed.Len() == 0 {
		return nil
	}
	return new(relayed)
}

// Relay answers with an inbound body: that of this request, or that of a [Client]'s
// response. It streams the body as fast as the client reads, and ends the answer with the
// trailers that a proxy may pass on. If either exchange fails, so does the other.
func (w ResponseWriter) Relay(status int, body *Body) error {
	x := w.x
	head := step{status: status, length: body.ContentLength(), header: &x.header}
	head.data, head.end = body.takeWhole()
	if head.end {
		head.trailer = x.trailers(body.forwardedTrailer())
	}
	err := x.lock(answerOpen)
	switch {
	case err != nil:
	case head.end:
		return x.commit(&head)
	case body == x.body:
		// When the request's own body is echoed, the head waits for its first piece. A body
		// that is bad from its start, or never comes, can then still get an error status.
		x.stage, x.more().relayed, x.more().relayStatus = answerPromised, body, status
		x.mu.Unlock()
	default:
		x.more().relayed = body
		err = x.commit(&head)
	}
	if err != nil {
		_ = body.Close()
		return err
	}
	body.Stream(func(p []byte) {
		_ = x.add(&step{data: p}) // a failure closes the body
		if room, _ := x.whenWritable(); room != nil {
			resume := body.Pause()
			room.OnComplete(func(struct{}, error) { resume() })
		}
	}, func(err error) {
		if err != nil {
			w.giveUp(err)
		} else {
			_ = x.add(&step{end: true, trailer: x.trailers(body.forwardedTrailer())})
		}
	})
	return nil
}

// Abort gives up an answer that has not ended, so that the client cannot take a part for
// the whole. What has been written is still sent, and if that is nothing the client gets a
// 500. Over HTTP/1.1 the connection closes, with cause as its error; nil is [core.ErrAborted].
// A [*core.PanicError] is logged, even if the answer has ended.
func (w ResponseWriter) Abort(cause error) {
	cause = cmp.Or(cause, core.ErrAborted)
	w.giveUp(cause)
	logFault(w.x.c.Channel(), cause)
}

func (w ResponseWriter) giveUp(cause error) {
	if w.x.lock(answerBegun) == nil {
		_ = w.x.submit(&step{}, abandoned{cause})
	}
}

// abandoned marks a cause that is not the fault of this exchange's client, even
// if it is the ProtocolError of another connection.
type abandoned struct{ error }

func (a abandoned) Unwrap() error { return a.error }

// Upgrade accepts a request for which [Request.Upgrading] is true. It answers 200 to
// CONNECT, and otherwise 101, for which Header must name the protocol in an Upgrade field.
// Once any body of the request has been read, it hands the connection over as Hijack does.
func (w ResponseWriter) Upgrade(initialize core.Initializer) *core.Future[*core.Channel] {
	if w.x.request.connect {
		return w.handOver(answerOpen, 200, initialize)
	}
	return w.handOver(answerOpen, 101, initialize)
}

// Hijack takes the connection from the server, and sends nothing. On the loop it
// calls initialize, which adds the handlers of the next protocol. The server's
// handler then leaves, and passes them the bytes that the program has not taken. If the
// client has gone by then, initialize is not called and the future fails. Over HTTP/2 the
// channel is the request's stream.
func (w ResponseWriter) Hijack(initialize core.Initializer) *core.Future[*core.Channel] {
	return w.handOver(answerBegun, 0, initialize)
}

func (w ResponseWriter) handOver(latest answerStage, status int, initialize core.Initializer) *core.Future[*core.Channel] {
	x := w.x
	future, complete := core.NewPromise[*core.Channel](x.c.Loop())
	err := x.lock(latest)
	if err == nil {
		x.more().handOver = &handOver{initialize: initialize, complete: complete, raw: status != 101}
		err = x.commit(&step{status: status, header: &x.header, handOver: true})
	}
	if err != nil {
		complete(nil, err)
	}
	return future
}

// An Outcome says how an answer ended.
type Outcome struct {
	// Status is the final status that was sent, which may be the server's own, or zero.
	Status int
	// Received is how many bytes of the request's body have come. Sent is how many of the
	// answer's, after any transforms, have been given to the connection.
	Received, Sent int64
	// Err is nil for a whole answer, and for an upgrade or a hijack.
	Err error

	_ struct{} // literals must name their fields, so that more can be added
}

// OnEnd has hook called once, in a task on the loop, when the answer has ended in any way.
// If it has ended already, that is at once. Of several hooks the latest runs first.
func (w ResponseWriter) OnEnd(hook func(Outcome)) {
	if x := w.x; x.c.Loop().InEventLoop() {
		x.addEndHook(hook)
	} else {
		core.Post(x.c.Loop(), func() { x.addEndHook(hook) })
	}
}

// OnShutdown has hook called, in a task on the loop, if the group shuts down before the
// answer has ended. An endless answer should then end, since the shutdown waits for it. After
// an upgrade or a hijack, the channel's handlers hear OnShutdown instead.
func (w ResponseWriter) OnShutdown(hook func()) {
	onLoop(w.x.c.Loop(), func() { w.x.addShutdownHook(hook) })
}

// Transform lets middleware change the answer. It must be called before the answer starts.
//
// choose runs on the loop just before the final head is sent, and may change its fields. It
// returns nil to leave the body alone. Otherwise it returns a writer, which is given the body
// on the loop, at most 64 KiB at a time, and writes to out what is to be sent in its place.
// If the writer has a method Flush() error, that is called whenever the handler pauses. Close is
// called once, also if the answer fails. The body's length is no longer declared, unless the
// answer was given whole and is small.
//
// Of several transforms the latest sees the head and the body first. None sees an interim
// response, an upgrade, or an answer that the server gives in the handler's place.
func (w ResponseWriter) Transform(choose func(head *ResponseHead, out io.Writer) io.WriteCloser) {
	if x := w.x; x.lock(answerOpen) == nil {
		x.more().choosers = append(x.more().choosers, choose)
		x.mu.Unlock()
	}
}
