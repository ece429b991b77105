package conformance

// This file owns the cases about child channels. Their multiplexer has one stream and no
// framing, so the peer of a child is an ordinary one.

import (
	"io"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/netconn"
)

func childRules() []rule {
	rules := varied([]rule{
		must("A child channel runs on its parent's loop with its parent's addresses, and is not counted in `Stats`. It carries every byte, and its futures and half-close work.",
			by("Echo", childEchoes).always(overTLS)),
		must("A paused child withholds its credit. A child is unwritable while its carrier or its parent takes nothing, and the parent's backlog stays near its watermark.",
			by("Pause", childPauses), by("Backpressure", childIsHeldBack)),
		must("Timeouts, `Join` and `netconn` work on a child.",
			by("ReadTimeout", childTimesOut), by("Join", childJoins), by("NetConn", childAsNetConn)),
		must("A parent's close or shutdown first sends what its children have written. Its failure fails them.",
			by("ParentCloses", parentClosesLast), by("Shutdown", childIsDrained), by("ParentFails", childFailsWithParent)),
	})
	for _, r := range rules {
		for i, c := range r.cases {
			r.cases[i] = c.except(throughOffload)
		}
	}
	return rules
}

// tunnelWindow is how much a tunnel delivers beyond what its child has consumed.
const tunnelWindow = 64 * kib

// A tunnel is a handler that carries one child.
type tunnel struct {
	x          *trial
	initialize core.Initializer
	c          *core.Context
	child      *core.Child
	owed       int
}

func (t *tunnel) OnActive(c *core.Context) {
	var err error
	t.c = c
	t.child, err = c.OpenChild(t, t.initialize)
	assert.NoError(t.x, err, "expected OpenChild to succeed")
}

func (t *tunnel) OnRead(_ *core.Context, msg any) {
	in := msg.(*core.Buffer)
	t.Consumed(-in.Len())
	t.child.DeliverBytes(in.Bytes())
}

func (t *tunnel) OnEOF(c *core.Context) {
	t.child.EndInput(io.EOF)
	c.FireEOF()
}

func (t *tunnel) Send(p []byte) int {
	t.c.WriteBytes(p)
	return len(p)
}

func (t *tunnel) Consumed(n int) {
	t.owed -= n
	t.c.SetPaused(t.owed > tunnelWindow)
}

func (t *tunnel) CloseWrite() { t.c.CloseWrite() }

func (t *tunnel) Close(cause error) {
	if cause != nil {
		t.c.Channel().Abort(cause)
	} else {
		t.c.Close()
	}
}

// acceptChild returns a child of an accepted channel, that channel, and their far end.
func (x *trial) acceptChild(g *core.Group, initialize core.Initializer) (child, parent *probe, far *peer) {
	child = x.newProbe()
	parent, far = x.accept(g, with(&tunnel{x: x, initialize: child.before(initialize)}))
	child.await(active)
	return child, parent, far
}

func childEchoes(x *trial) {
	g := x.group()
	child, parent, far := x.acceptChild(g, with(echo()))
	require.Equal(x, parent.ch.Loop(), child.ch.Loop())
	require.Equal(x, parent.ch.RemoteAddr(), child.ch.RemoteAddr())
	require.EqualValues(x, 1, g.Stats().Channels)
	success(x, child.ch.Send("hello"), "a child's write")
	far.hear("hello")
	far.echoes(payload(x.flood()))
	far.say("last")
	far.closeWrite()
	far.hear("last")
	far.expectEOF()
	child.closesCleanly()
	parent.closesCleanly()
}

func childPauses(x *trial) {
	initialize, resume := x.pausable()
	child, _, far := x.acceptChild(x.group(), initialize)
	sent := far.sendBehind(payload(x.deluge()))
	x.staysPending(sent, "expected a paused child to hold its peer back")
	require.Empty(x, child.received())
	resume()
	child.expect(payload(x.deluge()))
}

// fillChild writes more than a child's connection holds.
func (x *trial) fillChild(child *probe) {
	child.write(payload(x.flood()))
	child.await(unwritable)
}

func childIsHeldBack(x *trial) {
	child, parent, far := x.acceptChild(x.group(), nil)
	x.fillChild(child)
	x.linger()
	require.Less(x, parent.ch.Backlog(), int64(128*kib), "the parent's backlog")
	far.expect(payload(x.flood()))
	child.awaitWritable()
}

func childTimesOut(x *trial) {
	child, _, _ := x.acceptChild(x.group(), with(handler.ReadTimeout(x.scaled(100*time.Millisecond))))
	child.closesWith(handler.ErrReadTimeout)
}

func childJoins(x *trial) {
	g := x.group()
	child, _, client := x.acceptChild(g, nil)
	back, server := x.dial(g, nil)
	require.NoError(x, core.Join(child.ch, back.ch))
	carries(client, server, payload(x.flood()))
	carries(server, client, payload(x.flood()))
	client.closeWrite()
	server.expectEOF()
	server.closeWrite()
	client.expectEOF()
	child.closesCleanly()
}

func childAsNetConn(x *trial) {
	child, _, far := x.acceptChild(x.group(), nil)
	conn := success(x, core.Submit(child.ch.Loop(), func() (*netconn.Conn, error) { return netconn.Wrap(child.ch) }), "Wrap")
	near := x.newPeer(conn)
	carries(far, near, payload(mib))
	carries(near, far, payload(mib))
	near.hangUp()
	far.expectEOF()
}

func parentClosesLast(x *trial) {
	child, parent, far := x.acceptChild(x.group(), nil)
	x.fillChild(child)
	parent.ch.Close()
	far.expect(payload(x.flood()))
	far.expectEOF()
	child.closesCleanly()
}

func childIsDrained(x *trial) {
	g := x.group()
	child, _, far := x.acceptChild(g, nil)
	x.fillChild(child)
	stopped := x.spawn(func() { require.NoError(x, g.Shutdown(x.limited())) })
	child.await(shutdown)
	far.expect(payload(x.flood()))
	far.expectEOF()
	far.hangUp()
	receive(x, stopped, "Shutdown to return")
}

func childFailsWithParent(x *trial) {
	child, parent, far := x.acceptChild(x.group(), nil)
	x.fillChild(child)
	unsent := child.ch.Send("never")
	parent.ch.Abort(errTest)
	child.closesWith(errTest)
	failure(x, unsent, errTest, "a child's write")
	_, err := far.rest()
	x.requireErrno(err, syscall.ECONNRESET, "the peer's read")
}
