// This file owns the http.Request that a handler is given, and its body.

package nethttp

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A style is how a request came, as far as that changes what its handler sees.
type style uint8

const (
	overHTTP1 style = iota
	overHTTP2
	tunnelOverHTTP2  // a plain CONNECT, whose tunnel is the two bodies
	upgradeOverHTTP2 // an extended CONNECT, which is shown as an upgrade of HTTP/1.1
)

func styleOf(in *http1.Request) style {
	switch {
	case in.Version() != "HTTP/2.0":
		return overHTTP1
	case in.Method() != http.MethodConnect:
		return overHTTP2
	case in.Header().Has("Upgrade"):
		return upgradeOverHTTP2
	}
	return tunnelOverHTTP2
}

// A peer is what all the requests of one connection have in common. A goroutine keeps that of
// its last request, since the streams of HTTP/2 come in runs.
type peer struct {
	ch   *core.Channel
	addr string
	tls  *tls.ConnectionState
}

func (p *peer) describe(ch *core.Channel) {
	if p.ch == ch {
		return
	}
	*p = peer{ch: ch}
	p.tls, _ = handler.TLSState(ch)
	if addr := ch.RemoteAddr(); addr != nil {
		p.addr = addr.String()
	}
}

func (w *response) newRequest(from *peer) (*http.Request, error) {
	in := w.in
	w.ctx.response, w.style = w, styleOf(in)
	memory := new(struct { // one allocation serves the usual request
		request http.Request
		url     url.URL
		values  [4]string
	})
	r := &memory.request
	*r = *r.WithContext(&w.ctx)
	r.Method, r.RequestURI, r.Proto, r.Body = in.Method(), in.Target(), in.Version(), http.NoBody
	r.Header, r.Host = headerOf(in.Header(), memory.values[:0])
	if r.Host != in.Host() { // the target names another; comparing allocates nothing
		r.Host = in.Host()
	}
	switch w.style {
	case overHTTP1:
		describeHTTP1(r)
	case upgradeOverHTTP2:
		describeHTTP2(r)
		showAsUpgrade(r)
	default:
		describeHTTP2(r)
	}
	w.method = r.Method
	from.describe(in.Channel())
	r.RemoteAddr, r.TLS = from.addr, from.tls
	var err error
	r.URL, err = parseTarget(r.Method, r.RequestURI, &memory.url)
	if err != nil {
		return nil, err
	}
	return r, w.attachBody(r)
}

func describeHTTP1(r *http.Request) {
	r.ProtoMajor = 1
	if r.Proto == "HTTP/1.1" {
		r.ProtoMinor = 1
	}
	connection := r.Header["Connection"]
	r.Close = httpguts.HeaderValuesContainsToken(connection, "close") || r.ProtoMinor == 0 && !httpguts.HeaderValuesContainsToken(connection, "keep-alive")
	if pragma := r.Header["Pragma"]; len(pragma) > 0 && pragma[0] == "no-cache" && r.Header["Cache-Control"] == nil {
		r.Header["Cache-Control"] = []string{"no-cache"}
	}
}

func describeHTTP2(r *http.Request) {
	r.ProtoMajor = 2
	delete(r.Header, "Expect")
	if crumbs := r.Header["Cookie"]; len(crumbs) > 1 {
		r.Header["Cookie"] = []string{strings.Join(crumbs, "; ")}
	}
}

// parseTarget returns the target's URL, which is plain itself if the path needs no decoding.
func parseTarget(method, target string, plain *url.URL) (*url.URL, error) {
	if path, query, asked := strings.Cut(target, "?"); isPlainPath(path) {
		plain.Path, plain.RawQuery, plain.ForceQuery = path, query, asked && query == ""
		return plain, nil
	}
	if method != http.MethodConnect {
		return url.ParseRequestURI(target)
	}
	authority, err := url.ParseRequestURI("http://" + target) // a path, which net/rpc connects to, has an empty host
	if err == nil {
		authority.Scheme = ""
	}
	return authority, err
}

func isPlainPath(path string) bool {
	for _, c := range []byte(path) {
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '-' || c > '9') && c != '_' { // "-./" precede the digits
			return false
		}
	}
	return strings.HasPrefix(path, "/")
}

// headerOf converts the fields, less Host and Transfer-Encoding, which an http.Request
// keeps elsewhere. Their values go in one slice, which is values if they fit.
func headerOf(fields *http1.Header, values []string) (header http.Header, host string) {
	count := max(fields.Len()-1, 0) // less Host
	header = make(http.Header, count)
	values = slices.Grow(values, count)
	for name, value := range fields.All() {
		name = textproto.CanonicalMIMEHeaderKey(name)
		switch {
		case name == "Host":
			host = value
		case name == "Transfer-Encoding":
		case header[name] == nil:
			values = append(values, value)
			header[name] = values[len(values)-1 : len(values) : len(values)]
		case name != "Content-Length": // the wire format has checked that repeated lengths agree
			header[name] = append(header[name], value)
		}
	}
	return header, host
}

func (w *response) attachBody(r *http.Request) error {
	switch w.style {
	case upgradeOverHTTP2:
		return nil
	case tunnelOverHTTP2:
		r.Body, r.ContentLength = tunnelBody{w.lazyTunnel()}, -1
		return nil
	}
	r.ContentLength = w.in.Body().ContentLength()
	if r.ContentLength != 0 {
		w.body = &requestBody{in: w.in.Body(), request: r, response: w}
		r.Body = w.body
	}
	if w.style == overHTTP1 {
		if r.ContentLength >= 0 {
			return nil
		}
		r.TransferEncoding = []string{"chunked"}
	}
	for _, name := range listedNames(r.Header["Trailer"]) {
		if name == "Transfer-Encoding" || name == "Trailer" || name == "Content-Length" {
			return errors.New("nethttp: the request declares a trailer that cannot be one")
		}
		if r.Trailer == nil {
			r.Trailer = http.Header{}
		}
		r.Trailer[name] = nil
	}
	delete(r.Header, "Trailer")
	return nil
}

// listedNames returns the field names that a Trailer field lists.
func listedNames(lists []string) (names []string) {
	for _, list := range lists {
		for name := range strings.SplitSeq(list, ",") {
			name = textproto.TrimString(name)
			if name != "" {
				names = append(names, textproto.CanonicalMIMEHeaderKey(name))
			}
		}
	}
	return names
}

type requestBody struct {
	in       *http1.Body
	request  *http.Request
	response *response
	deadline deadline
	whole    atomic.Bool // it has been read to its end
}

func (b *requestBody) Read(p []byte) (int, error) {
	if b.whole.Load() {
		return 0, io.EOF
	}
	b.deadline.enter()
	n, err := b.in.Read(p)
	b.deadline.leave()
	switch {
	case err == nil:
	case err == io.EOF:
		if b.whole.CompareAndSwap(false, true) {
			b.copyTrailers()
		}
	case b.deadline.missed():
		err = os.ErrDeadlineExceeded
	case err == http1.ErrBodyClosed:
		err = http.ErrBodyReadAfterClose
	default:
		b.response.ctx.end()
		if errors.Is(err, codec.ErrTruncated) {
			err = io.ErrUnexpectedEOF // handlers compare with it
		}
	}
	return n, err
}

func (b *requestBody) copyTrailers() {
	for name, value := range b.in.Trailer().All() {
		if b.request.Trailer == nil {
			b.request.Trailer = http.Header{}
		}
		b.request.Trailer.Add(name, value)
	}
}

func (b *requestBody) Close() error { return b.in.Close() }
