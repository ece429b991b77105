// This file stacks a seeded choice of layers over a peer that reads one segment at a time.
// While it reads it must never be blamed, and once it has stopped it always must.

package combined

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

// segment is what one packet carries on Ethernet.
const segment = 1460

// A stack is one seed's choice.
type stack struct {
	TLS, HTTP2, Deflate, Offload, Broadcast bool
	Guarded                                 bool  // a stall timeout is set as well
	PeerCloses                              bool  // the peer sends its Close frame right behind its requests
	Shaped                                  int   // the shaper's rate as a percentage of the peer's, or zero
	Sizes                                   []int // of the answers
	StopsAfter                              int   // segments, or -1
}

func stackOf(seed uint64, stops bool) stack {
	random := rand.New(rand.NewPCG(seed, 0))
	flip := func() bool { return random.IntN(2) == 0 }
	s := stack{TLS: flip(), HTTP2: flip(), Deflate: flip(), Offload: flip(), Broadcast: flip(), Guarded: flip(), PeerCloses: flip(),
		Shaped: []int{0, 0, 50, 200}[random.IntN(4)], Sizes: []int{[]int{200 << 10, 512 << 10}[random.IntN(2)]}, StopsAfter: -1}
	for range random.IntN(4) {
		s.Sizes = append(s.Sizes, []int{2, 300, 20 << 10, 140 << 10, 600 << 10}[random.IntN(5)])
	}
	if stops {
		s.StopsAfter = random.IntN(20)
	}
	return s
}

// answerOf returns text that deflate halves.
func answerOf(index, size int) []byte {
	raw := make([]byte, size/2)
	_, _ = rand.NewChaCha8([32]byte{byte(index)}).Read(raw)
	return hex.AppendEncode(nil, raw)
}

// A link joins the server's channel to the peer.
type link interface {
	// connect opens the server's channel.
	connect(initialize core.Initializer, options ...core.ChannelOption) *core.Channel
	// carry sends the peer's bytes and lets one tick pass, in which the peer takes up to room bytes.
	carry(fromPeer []byte, room int) (toPeer []byte, ended bool)
	// hangUp sends the peer's last bytes and its FIN. Later calls do nothing.
	hangUp(last []byte)
}

// A pace says how fast a run goes.
type pace struct {
	tick time.Duration // the time for one segment
	unit time.Duration // stands for a second in each default timeout
}

// A trial is one stack on one link.
type trial struct {
	stack
	pace
	t        *testing.T
	ca       *testcert.Authority
	received [][]byte
	working  sync.Mutex // is locked while a request is being answered
	// These are the two ends of the WebSocket, which over HTTP/2 are not the connection's.
	near atomic.Pointer[core.Channel]
	far  *core.Channel
}

func (x *trial) extensions() string {
	if x.Deflate {
		return "permessage-deflate; server_no_context_takeover; client_no_context_takeover"
	}
	return ""
}

// secure returns TLS for one end.
func (x *trial) secure(config *tls.Config) *handler.TLS {
	config.NextProtos = []string{"h2"}
	secure, err := handler.NewTLS(config)
	require.NoError(x.t, err)
	return secure
}

func (x *trial) server() core.Initializer {
	var front []core.Handler
	if x.Shaped > 0 {
		front = append(front, shape.Writes(shape.PerSecond(int(time.Second/x.tick)*segment*x.Shaped/100)))
	}
	if x.TLS {
		front = append(front, x.secure(x.ca.Server()).Server())
	}
	room := core.NewChannelSet(core.AbortSlow)
	application := x.application(room)
	join := func(ch *core.Channel) error {
		x.near.Store(ch)
		room.Add(ch)
		return errors.Join(ch.Configure(x.limits()...), ch.Pipeline().Add(application))
	}
	heartbeat, closeTimeout := websocket.WithHeartbeat(30*x.unit), websocket.WithCloseTimeout(5*x.unit)
	if !x.HTTP2 {
		return func(ch *core.Channel) error {
			return errors.Join(ch.Pipeline().Add(append(front, websocket.ServerCodec(x.extensions(), heartbeat, closeTimeout))...), join(ch))
		}
	}
	sockets, err := websocket.NewServer(heartbeat, closeTimeout, websocket.WithDeflate())
	require.NoError(x.t, err)
	web, err := http2.NewServer(func(w http1.ResponseWriter, r *http1.Request) { sockets.Upgrade(w, r, join) }, http1.WithIdleTimeout(60*x.unit))
	require.NoError(x.t, err)
	return func(ch *core.Channel) error { return errors.Join(ch.Pipeline().Add(front...), web.Serve(ch)) }
}

func (x *trial) limits() []core.ChannelOption {
	options := []core.ChannelOption{core.WithCloseTimeout(30 * x.unit)}
	if x.Guarded {
		options = append(options, core.WithStallTimeout(10*x.unit))
	}
	return options
}

// application answers a number with that message, and closes at anything else.
func (x *trial) application(room *core.ChannelSet) core.Handler {
	t := x.t
	answer := func(ch *core.Channel, m *websocket.Message) error {
		index, err := strconv.Atoi(m.String())
		switch {
		case err != nil:
			return websocket.Close(ch, websocket.CodeNormalClosure, "")
		case x.Broadcast:
			return room.Broadcast(websocket.Text(answerOf(index, x.Sizes[index])), nil)
		}
		return ch.Write(websocket.Text(answerOf(index, x.Sizes[index])))
	}
	if !x.Offload {
		return core.OnMessage(func(c *core.Context, m *websocket.Message) { c.FireError(answer(c.Channel(), m)) })
	}
	executors, err := core.NewExecutorGroup(core.WithLoops(1))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, <-shutDown(executors, patience)) })
	offloader, err := handler.NewOffloader(executors)
	require.NoError(t, err)
	return handler.Offload(offloader, func(ch *core.Channel, m *websocket.Message) error {
		x.working.Lock()
		defer x.working.Unlock()
		return answer(ch, m)
	})
}

// newPeer returns a client whose clock stands still, so that it blames nobody.
func (x *trial) newPeer() *looptest.Channel {
	peer := looptest.NewLoop(x.t, quietly).NewChannel(nil)
	x.t.Cleanup(func() { peer.Abort(nil) })
	if x.TLS {
		require.NoError(x.t, peer.Pipeline().Add(x.secure(x.ca.Client()).Client("localhost")))
	}
	if !x.HTTP2 {
		x.ask(peer.Channel)
		return peer
	}
	require.NoError(x.t, peer.Pipeline().Add(http2.ClientMultiplexer()))
	var head http2.Headers
	for _, f := range [][2]string{{":method", "CONNECT"}, {":protocol", "websocket"}, {":scheme", "https"}, {":authority", "localhost"},
		{":path", "/"}, {"sec-websocket-version", "13"}, {"sec-websocket-extensions", x.extensions()}} {
		head.Fields = append(head.Fields, http2.Field{Name: f[0], Value: f[1]})
	}
	http2.OpenStream(peer.Channel, nil).OnComplete(func(stream *core.Channel, err error) {
		require.NoError(x.t, err)
		require.NoError(x.t, stream.Write(&head))
		require.NoError(x.t, stream.Pipeline().Add(core.OnMessage(func(*core.Context, *http2.Headers) { x.ask(stream) })))
		stream.Closed().OnComplete(func(struct{}, error) { peer.Close() })
	})
	return peer
}

// ask makes the peer's end of the WebSocket, and sends all its requests.
func (x *trial) ask(ch *core.Channel) {
	x.far = ch
	require.NoError(x.t, ch.Pipeline().Add(websocket.ClientCodec(x.extensions()), core.OnMessage(func(_ *core.Context, m *websocket.Message) {
		x.received = append(x.received, bytes.Clone(m.Bytes()))
	})))
	for i := range x.Sizes {
		require.NoError(x.t, ch.Write(strconv.Itoa(i)))
	}
	if x.PeerCloses {
		ch.CloseWrite()
	} else {
		require.NoError(x.t, ch.Write("close"))
	}
}

var quietly = core.WithLogger(slog.New(slog.DiscardHandler))

func (x *trial) run(wire link) {
	t := x.t
	t.Logf("%+v", x.stack)
	connection := wire.connect(x.server(), x.limits()...)
	defer connection.Abort(nil)
	x.read(wire, x.newPeer(), connection)
	near := x.near.Load()
	require.NotNil(t, near, "%v", connection.Err())
	if x.StopsAfter >= 0 {
		// The longest way is three heartbeats, one more for a late look, and the close timeout.
		// A stream may end well, having given all to its connection, which must then fail.
		blamed := func(ch *core.Channel) bool { return !ch.Active() && ch.Err() != nil }
		for waited := time.Duration(0); !blamed(near) && !blamed(connection); waited += x.tick {
			require.Less(t, waited, 160*x.unit, "the peer has stopped, and has not been found")
			wire.carry(nil, 0)
		}
		return
	}
	require.NoError(t, errors.Join(near.Err(), connection.Err()))
	require.Equal(t, len(x.Sizes), len(x.received))
	for i, size := range x.Sizes {
		requireSame(t, answerOf(i, size), x.received[i])
	}
	assert.Equal(t, websocket.CodeNormalClosure, websocket.PeerStatus(x.far).Code)
	assert.NoError(t, x.far.Err())
}

// read has the peer take a segment in each tick and ping now and then, until it stops or
// the server's channel has closed.
func (x *trial) read(wire link, peer *looptest.Channel, server *core.Channel) {
	const afterHandshake = 4 * segment
	taken, ended, start := 0, false, time.Now()
	for ticks := 1; server.Active() || !ended; ticks++ {
		require.Less(x.t, time.Since(start), patience, "after %d bytes", taken)
		if x.StopsAfter >= 0 && taken >= afterHandshake+x.StopsAfter*segment {
			return
		}
		if ticks%200 == 0 && x.far != nil {
			_ = x.far.Write(websocket.Ping("p")) // It fails once the peer has sent its Close frame.
		}
		peer.Loop().Run()
		var bytes []byte
		bytes, ended = wire.carry(peer.Output(), segment)
		taken += len(bytes)
		peer.Feed(bytes)
		if ended {
			peer.FeedEOF()
		}
		if ended || peer.OutputEnded() {
			wire.hangUp(peer.Output())
		}
	}
}

// A virtualLink runs in virtual time, so the timeouts can be the default ones.
type virtualLink struct {
	*trial
	loop   *looptest.Loop
	server *looptest.Channel
}

func (l *virtualLink) connect(initialize core.Initializer, options ...core.ChannelOption) *core.Channel {
	l.server = l.loop.NewChannel(initialize, append(options, core.AsAccepted())...)
	l.server.LimitOutput(0)
	return l.server.Channel
}

func (l *virtualLink) carry(fromPeer []byte, room int) ([]byte, bool) {
	l.working.Lock() // Minutes must not pass in the middle of an executor's call.
	defer l.working.Unlock()
	l.server.Feed(fromPeer)
	l.server.LimitOutput(room)
	l.loop.Run()
	// The clock must not run ahead of a handshake's goroutines.
	if state, secured := handler.TLSState(l.server.Channel); !secured || state != nil || l.server.Backlog() > 0 {
		l.loop.Advance(l.tick)
	}
	l.server.LimitOutput(0)
	toPeer := l.server.Output()
	if len(toPeer) == 0 {
		runtime.Gosched()
	}
	return toPeer, l.server.OutputEnded()
}

func (l *virtualLink) hangUp(last []byte) {
	l.server.Feed(last)
	l.server.FeedEOF()
}

func TestASlowReaderIsNeverBlamedAndAStoppedOneAlwaysIs(t *testing.T) {
	seeds := uint64(24)
	if testenv.Long() {
		seeds = 100
	}
	ca := testcert.New(t)
	for seed := range seeds {
		for _, stops := range []bool{false, true} {
			t.Run(fmt.Sprintf("seed %d, stops %v", seed, stops), func(t *testing.T) {
				tick := []time.Duration{20 * time.Millisecond, 250 * time.Millisecond, time.Second}[seed%3]
				x := &trial{stack: stackOf(seed, stops), pace: pace{tick: tick, unit: time.Second}, t: t, ca: ca}
				x.run(&virtualLink{trial: x, loop: looptest.NewLoop(t, quietly)})
			})
		}
	}
}
