package http2_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	xhttp2 "golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// A script is bytes for the other end of a connection, made with x/net's framer and encoder.
type script struct {
	*xhttp2.Framer
	unsent  bytes.Buffer
	encoded bytes.Buffer
	encoder *hpack.Encoder
}

func newScript() *script {
	s := new(script)
	s.Framer, s.encoder = xhttp2.NewFramer(&s.unsent, nil), hpack.NewEncoder(&s.encoded)
	s.AllowIllegalWrites = true
	return s
}

func (s *script) raw(kind http2.FrameType, flags uint8, stream uint32, payload string) {
	_ = s.WriteRawFrame(xhttp2.FrameType(kind), xhttp2.Flags(flags), stream, []byte(payload))
}

func (s *script) block(fields ...string) []byte {
	for ; len(fields) > 0; fields = fields[2:] {
		_ = s.encoder.WriteField(hpack.HeaderField{Name: fields[0], Value: fields[1]})
	}
	return bytes.Clone(s.encoded.Next(s.encoded.Len()))
}

func (s *script) headers(stream uint32, end bool, fields ...string) {
	block := s.block(fields...)
	first := block[:min(len(block), 16<<10)]
	_ = s.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: stream, BlockFragment: first, EndStream: end, EndHeaders: len(first) == len(block)})
	for rest := block[len(first):]; len(rest) > 0; rest = rest[min(len(rest), 16<<10):] {
		_ = s.WriteContinuation(stream, len(rest) <= 16<<10, rest[:min(len(rest), 16<<10)])
	}
}

func request(method, path string, fields ...string) []string {
	return append([]string{":method", method, ":scheme", "http", ":authority", "example.test", ":path", path}, fields...)
}

func (s *script) get(stream uint32, path string, fields ...string) {
	s.headers(stream, true, request("GET", path, fields...)...)
}

func (s *script) post(stream uint32, path string, fields ...string) {
	s.headers(stream, false, request("POST", path, fields...)...)
}

func (s *script) data(stream uint32, end bool, text string) {
	_ = s.WriteData(stream, end, []byte(text))
}

// fill sends that many bytes on a stream, whatever its window.
func (s *script) fill(stream uint32, size int) {
	for ; size > 0; size -= 16 << 10 {
		_ = s.WriteData(stream, false, make([]byte, min(size, 16<<10)))
	}
}

func (s *script) reset(stream uint32, code http2.Code) {
	_ = s.WriteRSTStream(stream, xhttp2.ErrCode(code))
}
func (s *script) widen(stream uint32, by uint32) { _ = s.WriteWindowUpdate(stream, by) }

func (s *script) set(id xhttp2.SettingID, value uint32) {
	_ = s.WriteSettings(xhttp2.Setting{ID: id, Val: value})
}

// heard is what a peer has received on one stream.
type heard struct {
	heads  []map[string]string
	body   []byte
	ended  bool
	reset  string
	credit int
}

func (h *heard) status() string {
	if len(h.heads) == 0 {
		return ""
	}
	return h.heads[0][":status"]
}

type goAway struct {
	last uint32
	code http2.Code
}

// A peer plays the other end of a channel in virtual time.
type peer struct {
	*script
	t  testing.TB
	ch *looptest.Channel

	input    bytes.Buffer
	reader   *xhttp2.Framer
	streams  map[uint32]*heard
	order    []uint32 // the stream of each DATA frame that has content
	goAways  []goAway
	pings    [][8]byte
	settings int
}

var quiet = core.WithLogger(slog.New(slog.DiscardHandler))

func newPeer(t testing.TB, ch *looptest.Channel) *peer {
	p := &peer{script: newScript(), t: t, ch: ch, streams: map[uint32]*heard{}}
	p.reader = xhttp2.NewFramer(nil, &p.input)
	p.reader.SetMaxReadFrameSize(16 << 10)
	p.reader.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	return p
}

// dialOn connects a client that has sent its preface to what initialize sets up.
func dialOn(t testing.TB, loop *looptest.Loop, initialize core.Initializer) *peer {
	p := newPeer(t, loop.NewChannel(initialize, core.AsAccepted()))
	p.unsent.WriteString(http2.Preface)
	_ = p.WriteSettings()
	p.sync()
	return p
}

func serving(t testing.TB, handler http1.Handler, options ...http1.Option) core.Initializer {
	server, err := http2.NewServer(handler, options...)
	require.NoError(t, err)
	return server.Serve
}

func dial(t testing.TB, handler http1.Handler, options ...http1.Option) *peer {
	return dialOn(t, looptest.NewLoop(t, quiet), serving(t, handler, options...))
}

func adding(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

// sync sends the script so far, and takes in what has come.
func (p *peer) sync() {
	p.t.Helper()
	if p.unsent.Len() > 0 {
		p.ch.Feed(p.unsent.Next(p.unsent.Len()))
	}
	p.ch.Loop().Run()
	p.input.Write(bytes.TrimPrefix(p.ch.Output(), []byte(http2.Preface)))
	for b := p.input.Bytes(); len(b) >= 9 && len(b) >= 9+int(b[1])<<8+int(b[2]); b = p.input.Bytes() {
		frame, err := p.reader.ReadFrame()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(p.t, err)
		p.note(frame)
	}
}

func (p *peer) note(frame xhttp2.Frame) {
	h := p.heard(frame.Header().StreamID)
	switch f := frame.(type) {
	case *xhttp2.MetaHeadersFrame:
		require.False(p.t, h.ended || h.reset != "", "HEADERS after the end of stream %d", f.StreamID)
		head := map[string]string{}
		for _, field := range f.Fields {
			head[field.Name] = field.Value
		}
		h.heads, h.ended = append(h.heads, head), f.StreamEnded()
	case *xhttp2.DataFrame:
		require.False(p.t, h.ended || h.reset != "" || len(h.heads) == 0, "DATA out of place on stream %d", f.StreamID)
		h.body, h.ended = append(h.body, f.Data()...), f.StreamEnded()
		if len(f.Data()) > 0 {
			p.order = append(p.order, f.StreamID)
		}
	case *xhttp2.RSTStreamFrame:
		h.reset = f.ErrCode.String()
	case *xhttp2.WindowUpdateFrame:
		h.credit += int(f.Increment)
	case *xhttp2.GoAwayFrame:
		p.goAways = append(p.goAways, goAway{f.LastStreamID, http2.Code(f.ErrCode)})
	case *xhttp2.PingFrame:
		p.pings = append(p.pings, f.Data)
	case *xhttp2.SettingsFrame:
		if !f.IsAck() {
			p.settings++
		}
	}
}

func (p *peer) heard(id uint32) *heard {
	if p.streams[id] == nil {
		p.streams[id] = new(heard)
	}
	return p.streams[id]
}

// stream syncs, and returns what has come on a stream.
func (p *peer) stream(id uint32) *heard {
	p.t.Helper()
	p.sync()
	return p.heard(id)
}

// openWindows lets the other end send without limit.
func (p *peer) openWindows() {
	p.set(xhttp2.SettingInitialWindowSize, 1<<30)
	p.widen(0, 1<<30)
}

// requireUsable checks that the connection still serves a request on that stream.
func (p *peer) requireUsable(id uint32) {
	p.t.Helper()
	p.get(id, "/")
	require.Equal(p.t, "hello", string(p.stream(id).body))
	require.Empty(p.t, p.goAways)
}

func (p *peer) requireNothingHeld() {
	p.t.Helper()
	p.sync()
	require.Equal(p.t, core.MemoryStats{}, p.ch.Loop().Group().MemoryStats())
}

var big = bytes.Repeat([]byte("0123456789abcde\n"), 64<<10)

// site is the handler of most tests. It never answers a path that it does not know.
func site(w http1.ResponseWriter, r *http1.Request) {
	switch r.Path() {
	case "/":
		_ = w.RespondText(200, "hello")
	case "/big":
		_ = w.Respond(200, big)
	case "/echo":
		_ = w.Relay(200, r.Body())
	case "/gather":
		r.Body().Gather(64<<20, func(body []byte, err error) {
			if err == nil {
				_ = w.Respond(200, body[:min(len(body), 10)])
			}
		})
	case "/panic":
		panic("the handler's own fault")
	case "/cut":
		_, _ = w.Write(big[:100<<10])
		w.Abort(nil)
	}
}

// feed sends input in pieces while time passes, and checks that nothing outlives the connection.
func (p *peer) feed(input []byte, piece int) {
	for part := range slices.Chunk(input, piece) {
		p.ch.Feed(part)
		p.ch.Loop().Advance(30 * time.Millisecond)
	}
	p.ch.FeedEOF()
	p.requireNothingHeld()
	require.False(p.t, p.ch.Active())
	_, panicked := errors.AsType[*core.PanicError](p.ch.Err())
	require.False(p.t, panicked, "%v", p.ch.Err())
}

// nothingLogged fails the test if the group logs anything, since no peer may make it.
func nothingLogged(t testing.TB) core.Option {
	return core.WithLogger(slog.New(slog.NewTextHandler(failing{t}, nil)))
}

type failing struct{ t testing.TB }

func (w failing) Write(line []byte) (int, error) {
	w.t.Errorf("logged: %s", line)
	return len(line), nil
}
