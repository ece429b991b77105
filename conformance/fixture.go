package conformance

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// socketBuffer is small, so that little data fills a connection, yet holds a
	// loopback segment, without which TCP crawls.
	socketBuffer = 64 * kib
	// flood is well over what a connection with such buffers holds.
	flood = 2 * mib
	// deluge also outlasts what a completion transport receives before a pause
	// takes effect.
	deluge = 2 * flood

	// maxPayload is the most that a case sends in one piece.
	maxPayload = 16 * mib

	anyPort = "127.0.0.1:0"
)

var noise = sync.OnceValue(func() []byte {
	p := make([]byte, maxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
})

// payload returns bytes in which any loss, repeat or reordering shows. Callers
// share them, and must not alter them.
func payload(size int) []byte { return noise()[:size:size] }

// group starts a group of one loop, with small socket buffers unless the
// variant has others.
func (x *trial) group(options ...core.Option) *core.Group {
	defaults := []core.Option{core.WithLoops(1)}
	if x.in(defaultBuffers) {
		defaults = append(defaults, core.WithScribbling(false))
	} else if x.has(core.CapOSSockets) {
		defaults = append(defaults, core.WithSendBuffer(socketBuffer), core.WithReceiveBuffer(socketBuffer))
	}
	return x.groupOn(x.transport, append(defaults, options...)...)
}

// groupOn starts a group with Gyre's own defaults, to end with the case.
func (x *trial) groupOn(transport core.Transport, options ...core.Option) *core.Group {
	g, err := core.NewGroup(transport, append([]core.Option{core.WithScribbling(true), core.WithLogger(x.log.logger())}, options...)...)
	require.NoError(x, err, "expected NewGroup to succeed")
	x.cleanup(func() { x.stop(g) })
	return g
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// stop ends a group at once.
func (x *trial) stop(g *core.Group) {
	_ = g.Shutdown(endedContext()) // it reports that the context has ended
	receive(x, g.Terminated().Done(), "the group to terminate after a forced shutdown")
}

// with returns the initializer that adds handlers.
func with(handlers ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) }
}

// echo returns the same handler each time, so that a variant can find it.
var echo = sync.OnceValue(func() core.Handler {
	return core.OnMessage(func(c *core.Context, in *core.Buffer) { c.Write(in) })
})

// A server is a listener that hands the case each channel that it accepts.
type server struct {
	*core.Listener
	x        *trial
	accepted chan *probe
}

// maxUnclaimed is more channels than any case has a server accept.
const maxUnclaimed = 1024

func (x *trial) serve(g *core.Group, initialize core.Initializer, options ...core.ChannelOption) *server {
	return x.serveAt(g, "tcp", anyPort, initialize, options...)
}

func (x *trial) serveAt(g *core.Group, network, address string, initialize core.Initializer, options ...core.ChannelOption) *server {
	s := &server{x: x, accepted: make(chan *probe, maxUnclaimed)}
	var err error
	s.Listener, err = g.Listen(x.limited(), network, address, func(ch *core.Channel) error {
		p := x.newProbe()
		defer func() { s.accepted <- p }()
		return x.layered(asServer, p.before(initialize))(ch)
	}, options...)
	require.NoError(x, err, "expected Listen to succeed")
	return s
}

// next returns the probe of the next channel to be accepted, once it is active.
func (s *server) next() *probe {
	p := receive(s.x, s.accepted, "a connection to be accepted")
	p.await(active)
	s.x.awaitLayers(p.ch)
	return p
}

// connect returns both ends of a new connection to the server.
func (s *server) connect() (*probe, *peer) {
	far := s.x.dialRaw(s.Addr())
	return s.next(), far
}

// accept returns an accepted channel and its far end.
func (x *trial) accept(g *core.Group, initialize core.Initializer, options ...core.ChannelOption) (*probe, *peer) {
	return x.serve(g, initialize, options...).connect()
}

// dial returns a dialled channel and its far end.
func (x *trial) dial(g *core.Group, initialize core.Initializer, options ...core.ChannelOption) (*probe, *peer) {
	listener := x.listenRaw()
	accepted := make(chan *peer, 1)
	x.spawn(func() { accepted <- x.acceptRaw(listener) })
	near := x.dialTo(g, listener.Addr(), initialize, options...)
	x.awaitLayers(near.ch)
	return near, receive(x, accepted, "the dialled connection to arrive")
}

func (x *trial) dialTo(g *core.Group, addr net.Addr, initialize core.Initializer, options ...core.ChannelOption) *probe {
	p := x.newProbe()
	_, err := g.Dial(x.limited(), addr.Network(), addr.String(), x.layered(asClient, p.before(initialize)), options...)
	require.NoError(x, err, "expected Dial to succeed")
	return p
}

// bothWays runs check on an accepted channel and then on a dialled one.
func (x *trial) bothWays(g *core.Group, initialize core.Initializer, check func(near *probe, far *peer), options ...core.ChannelOption) {
	check(x.accept(g, initialize, options...))
	check(x.dial(g, initialize, options...))
}

// paused is the initializer of a channel that never reads.
func paused(ch *core.Channel) error {
	ch.Pause()
	return nil
}

func (x *trial) requireErrno(err error, want syscall.Errno, what string) {
	require.True(x, isErrno(err, want), "expected %s to match %q with errors.Is, but it is: %v", what, want.Error(), err)
}

// sameBytes says where two streams part, without printing them.
func (x *trial) sameBytes(want, got []byte, what string) {
	if string(want) == string(got) {
		return
	}
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	require.FailNowf(x, "wrong bytes", "%s: expected %d bytes and got %d, which first differ at offset %d: expected %q, got %q",
		what, len(want), len(got), at, want[at:min(at+16, len(want))], got[at:min(at+16, len(got))])
}

// pair returns an accepted channel and, as its far end, a channel that never
// reads. Aborting that is how a case resets a connection on any transport.
func (x *trial) pair(g *core.Group, initialize core.Initializer, options ...core.ChannelOption) (near, far *probe) {
	s := x.serve(g, initialize, options...)
	far = x.dialTo(x.group(), s.Addr(), paused)
	x.awaitLayers(far.ch)
	return s.next(), far
}

// pausable returns an initializer that pauses its one channel before adding
// handlers, and the function that resumes it.
func (x *trial) pausable(handlers ...core.Handler) (initialize core.Initializer, resume func()) {
	resumes := make(chan func(), 1)
	return func(ch *core.Channel) error {
		resumes <- ch.Pause()
		return ch.Pipeline().Add(handlers...)
	}, func() { receive(x, resumes, "the initializer to run")() }
}
