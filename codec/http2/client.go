// This file owns the client, and the codec on the channel of each of its calls.

package http2

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
)

// NewClient is [http1.NewClient] for a client that also speaks HTTP/2: to https:// servers that
// choose it by ALPN, and in cleartext to a URL that starts with h2c://.
//
// Requests from one loop to one server share a connection, up to the server's limit on streams.
// A request that a GOAWAY or REFUSED_STREAM proves unhandled is sent again, unless more than
// 32 KiB of its Stream have been read.
func NewClient(group *core.Group, options ...http1.ClientOption) (*http1.Client, error) {
	return http1.NewClient(group, append(slices.Clip(options), http1.Option(func(s *settings.Settings) error {
		s.Multiplex = func(ch *core.Channel, secure bool, setStreams func(int)) (multiplex.Open, error) {
			n := newConn(s)
			n.setStreams = setStreams
			return func(last multiplex.Call) error { return n.openCall(secure, last) }, ch.Pipeline().Add(n)
		}
		return nil
	}))...)
}

// A callCodec gives a stream the messages of [http1.ClientCodec].
type callCodec struct {
	childHandler
	stream   stream
	carrier  child
	call     multiplex.Call
	response http1.ResponseHead
	owed     int64 // how much of the request's body is still to come, or -1
	secure   bool
}

func (n *conn) openCall(secure bool, last multiplex.Call) error {
	h := &callCodec{call: last, secure: secure}
	h.child, h.carrier.translator = &h.carrier, h
	return n.open(&h.stream, h.child, func(ch *core.Channel) error { return ch.Pipeline().Add(h, last) })
}

func (h *callCodec) isTunnel() bool { return h.child.translator == nil }

func (h *callCodec) translate(m *message, isTrailer bool) any {
	if isTrailer {
		end := new(http1.End)
		h.call.Fill(&end.Trailer, m)
		return end
	}
	head := &h.response
	if m.status < 200 {
		head = new(http1.ResponseHead)
	}
	head.Status, head.Version, head.ContentLength = m.status, "HTTP/2.0", m.length
	h.call.Fill(&head.Header, m)
	switch s := &h.stream; {
	case s.askedConnect && m.status/100 == 2:
		head.ContentLength, h.child.translator, h.child.whole = 0, nil, true
	case m.status < 200 || m.status == 204 || m.status == 304 || m.ends && !s.askedHead:
		head.ContentLength = 0
	}
	return head
}

// bareEnd ends every response that has no trailers. The client does not change it.
var bareEnd = new(http1.End)

// OnEOF ends the response. The EOF itself stops here, since the client closes the channel.
func (h *callCodec) OnEOF(c *core.Context) {
	e := h.child
	if h.isTunnel() {
		h.childHandler.OnEOF(c)
		return
	}
	if e.last == nil {
		e.last = bareEnd
	}
	e.passLast()
	e.abortIfLost()
}

func (h *callCodec) OnWrite(c *core.Context, msg any) error {
	switch m := msg.(type) {
	case *http1.RequestHead:
		return h.writeHead(m)
	case *http1.End:
		return h.writeEnd(c, &m.Trailer)
	case *core.Buffer:
		if h.owed >= 0 {
			if int64(m.Len()) > h.owed {
				return invalid(wrongLength)
			}
			h.owed -= int64(m.Len())
		}
	}
	c.Write(msg)
	return nil
}

func (h *callCodec) writeHead(head *http1.RequestHead) error {
	w := newWorkspace()
	defer w.release()
	b, method, scheme, path := &w.block, cmp.Or(head.Method, "GET"), "http", head.Target
	if h.secure {
		scheme = "https"
	}
	if method != "CONNECT" && !strings.HasPrefix(path, "/") && path != "*" { // It is meant for a proxy.
		whole, err := url.ParseRequestURI(path)
		if err != nil {
			return invalid("the target is neither a path nor a URL")
		}
		scheme, path = whole.Scheme, whole.RequestURI()
	}
	hpack.AddKnown(b, hpack.Method, method)
	h.owed = head.ContentLength
	if method == "CONNECT" {
		h.owed = -1
		hpack.AddKnown(b, hpack.Authority, head.Target)
	} else {
		hpack.AddKnown(b, hpack.Scheme, scheme)
		hpack.AddKnown(b, hpack.Authority, head.Header.Get("Host"))
		hpack.AddKnown(b, hpack.Path, path)
	}
	for name, value := range head.Header.All() {
		if strings.HasPrefix(name, ":") {
			return invalid("a field's name is not a token")
		}
		if !strings.EqualFold(name, "Host") {
			addField(b, name, value)
		}
	}
	if h.owed > 0 || h.owed == 0 && (method == "POST" || method == "PUT" || method == "PATCH") {
		addNumber(b, hpack.ContentLength, h.owed)
	}
	if err := w.message.checkOutbound(b, requestHead, h.owed == 0); err != nil {
		return err
	}
	return h.stream.sendRequest(w)
}

func (h *callCodec) writeEnd(c *core.Context, trailer *http1.Header) error {
	switch {
	case h.stream.askedConnect || h.stream.outputEnded:
		return nil
	case h.owed > 0:
		return invalid(wrongLength)
	case trailer.Len() > 0:
		block := new(hpack.Block)
		for name, value := range trailer.All() {
			addField(block, name, value)
		}
		if err := new(message).checkOutbound(block, trailers, true); err != nil {
			return err
		}
		h.child.trailer = block
	}
	h.child.whole = true
	c.CloseWrite()
	return nil
}
