// This file owns the multiplexers, which give a program each stream as a channel.

package http2

import (
	"errors"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// A Field is a field or a pseudo-field, such as ":path". Its name is sent in lower case.
type Field struct {
	Name, Value string
	// Sensitive keeps the field out of every compression table, here and at proxies.
	Sensitive bool
}

// Headers is the message for a header block on a stream's channel: the request or the
// response, an interim response, or trailers. A handler may keep one that it is given.
type Headers struct {
	// Fields has the pseudo-fields first.
	Fields []Field
	// End says that the stream ends with this block, as it does with any trailers. Writing
	// such a block is also a CloseWrite.
	End bool

	_ struct{} // literals must name their fields, so that more can be added
}

// Get returns the value of the first field of that name, or "".
func (h *Headers) Get(name string) string {
	for _, f := range h.Fields {
		if strings.EqualFold(f.Name, name) {
			return f.Value
		}
	}
	return ""
}

// Size tells a queue about how many bytes the message holds.
func (h *Headers) Size() (size int) {
	for _, f := range h.Fields {
		size += len(f.Name) + len(f.Value) + hpack.FieldOverhead
	}
	return size
}

// ServerMultiplexer returns a handler that makes its channel the server's end of an HTTP/2
// connection. It opens a child channel for each stream, which initialize sets up.
//
// In each direction a stream carries [*Headers], bytes, and perhaps trailers. EOF and CloseWrite
// are END_STREAM, Abort is RST_STREAM, and a pause withholds the stream's window. Since every
// request ends with an EOF, the streams allow half-close: end each with CloseWrite or Close.
//
// The limits on heads and streams apply, and the head, idle and stall timeouts. A body's size
// and time are for the stream's handlers to limit.
func ServerMultiplexer(initialize core.Initializer, options ...http1.Option) core.Handler {
	if initialize == nil {
		return errors.New("http2: ServerMultiplexer: the initializer is nil")
	}
	limits, err := settings.New(settings.Server, options)
	if err != nil {
		return err
	}
	n := newConn(limits)
	n.accept = func(n *conn, id uint32, w *workspace) *Error {
		h := newStreamCodec(initialize)
		h.stream.conn, h.stream.consumer = n, unopened{codec: h}
		n.add(&h.stream, id)
		return h.stream.receiveHead(&w.message)
	}
	return n
}

// unopened consumes a request's head, and opens the channel for it.
type unopened struct {
	nobody
	codec *streamCodec
}

func (u unopened) head(m *message) {
	h, s := u.codec, &u.codec.stream
	s.consumer = h.child
	if h.child.open(s, h.child, h.setUp, core.WithHalfClose(true)) == nil {
		h.child.head(m)
	}
}

var clientKey = core.NewKey[*conn]("the client's end of HTTP/2")

// ClientMultiplexer returns a handler that makes its channel the client's end of an HTTP/2
// connection. [OpenStream] then opens streams, which are as [ServerMultiplexer] describes,
// except that the end of a response closes its stream as a FIN closes a socket's channel.
func ClientMultiplexer(options ...http1.Option) core.Handler {
	limits, err := settings.New(settings.Client, options)
	if err != nil {
		return err
	}
	return clientMultiplexer{newConn(limits)}
}

type clientMultiplexer struct{ *conn }

func (m clientMultiplexer) OnActive(c *core.Context) {
	clientKey.Set(c.Channel(), m.conn)
	m.conn.OnActive(c)
}

// OpenStream opens a stream on a channel that has an active [ClientMultiplexer], and has
// initialize, unless nil, set it up. The first message to write is the request's [*Headers].
// Past the server's limit on streams it fails with [core.ErrTooManyChannels]. Any goroutine may
// call it.
func OpenStream(connection *core.Channel, initialize core.Initializer) *core.Future[*core.Channel] {
	future, complete := core.NewPromise[*core.Channel](connection.Loop())
	core.Post(connection.Loop(), func() {
		n, found := clientKey.Get(connection)
		if !found {
			complete(nil, errors.New("http2: OpenStream: the channel has no active ClientMultiplexer"))
			return
		}
		h := newStreamCodec(initialize)
		if err := n.open(&h.stream, h.child, h.setUp); err != nil {
			complete(nil, err)
			return
		}
		complete(h.child.link.Channel(), nil)
	})
	return future
}

// A streamCodec gives a stream the messages of the multiplexers.
type streamCodec struct {
	childHandler
	stream     stream
	carrier    child
	initialize core.Initializer
}

func newStreamCodec(initialize core.Initializer) *streamCodec {
	h := &streamCodec{initialize: initialize, carrier: child{whole: true}}
	h.child, h.carrier.translator = &h.carrier, h
	return h
}

func (h *streamCodec) setUp(ch *core.Channel) error {
	if err := ch.Pipeline().Add(h); err != nil || h.initialize == nil {
		return err
	}
	return h.initialize(ch)
}

func (*streamCodec) translate(m *message, _ bool) any {
	h := &Headers{Fields: make([]Field, m.block.Len()), End: m.ends}
	for i := range h.Fields {
		name, value := m.block.At(i)
		text := string(name) + string(value) // One allocation serves both.
		h.Fields[i] = Field{text[:len(name)], text[len(name):], m.block.Sensitive(i)}
	}
	return h
}

func (h *streamCodec) OnWrite(c *core.Context, msg any) error {
	headers, isBlock := msg.(*Headers)
	switch {
	case isBlock:
		return h.writeBlock(c, headers)
	case !h.stream.headSent:
		return invalid("a stream must start with Headers")
	}
	c.Write(msg)
	return nil
}

// OnCloseWrite resets a stream that would end without a head, which the protocol cannot say.
func (h *streamCodec) OnCloseWrite(c *core.Context) {
	if h.stream.headSent {
		c.CloseWrite()
	} else {
		c.Close()
	}
}

func (h *streamCodec) writeBlock(c *core.Context, headers *Headers) error {
	s, w := &h.stream, newWorkspace()
	defer w.release()
	for _, f := range headers.Fields {
		hpack.Add(&w.block, f.Name, f.Value, f.Sensitive)
	}
	kind := responseHead
	if s.headSent {
		kind = trailers
	} else if s.conn.isClient() {
		kind = requestHead
	}
	ends := headers.End || kind == trailers
	if err := w.message.checkOutbound(&w.block, kind, ends); err != nil {
		return err
	}
	switch {
	case kind == trailers:
		kept := w.block
		w.block, h.child.trailer = hpack.Block{}, &kept
	case kind == requestHead:
		if err := s.sendRequest(w); err != nil {
			return err
		}
	case s.gone:
		return closedBy(h.child.cause)
	default:
		s.headSent = w.message.status >= 200
		s.appendBlock(w, ends)
		s.conn.flush(w)
	}
	if ends {
		c.CloseWrite()
	}
	return nil
}
