// This file holds the cases for sockets whose copy is made blocking. All copies of a
// descriptor share that flag, and Go sets it on a file that is given to a child process.

package conformance

import (
	"net"
	"os"
	"runtime"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func pausedListenerMadeBlocking(x *trial) {
	socket, shared := x.sharedListener()
	listener := x.adopt(x.group(), socket, with(echo()))
	resume := listener.Pause()
	x.on(listener.Loop(), func() {})
	shared.Fd()
	resume()
	x.dialNet(listener.Addr()).ping()
}

// adoptShared returns an adopted channel that has been heard from, its far end, and a
// copy of its socket.
func (x *trial) adoptShared(g *core.Group, options ...core.ChannelOption) (*probe, *peer, *os.File) {
	if runtime.GOOS == "windows" {
		x.skipOnThisMachine("does not share sockets by duplicating them")
	}
	listener := x.listenRaw()
	near, far := x.newProbe(), x.dialRaw(listener.Addr())
	conn := x.acceptRaw(listener).Conn.(*net.TCPConn)
	shared, err := conn.File()
	require.NoError(x, err)
	x.closeAtEnd(shared)
	success(x, g.AdoptAsync(conn, near.before(with(&hooks{read: func(c *core.Context, _ *core.Buffer) { c.Remove() }})), options...), "Adopt")
	far.say("x")
	near.hear("x")
	return near, far, shared
}

func streamMadeBlocking(x *trial) {
	g := x.group()
	for _, output := range []func(*trial) any{bytesOut, fileOut} {
		near, _, shared := x.adoptShared(g)
		shared.Fd()
		near.write(output(x))
		x.on(near.ch.Loop(), near.ch.Flush)
		x.linger()
		near.ch.Abort(nil)
		near.closesWith(core.ErrAborted)
	}
}

func joinedStreamMadeBlocking(x *trial) {
	g := x.group()
	front, client := x.accept(g, nil, core.WithReceiveBuffer(mib)) // Only large reads lead to splicing.
	// The first of those is copied, and must not fill the socket by itself.
	back, server, shared := x.adoptShared(g, core.OnLoop(front.ch.Loop()), core.WithSendBuffer(200*kib))
	for _, p := range []*probe{front, back} {
		x.removeHandler(p.ch, p) // a probe reads the bytes, which would rule splicing out
	}
	require.NoError(x, core.Join(front.ch, back.ch))
	shared.Fd()
	j := joinedPair{g, front.ch, back.ch, client, server}
	data := j.block(x)
	x.on(back.ch.Loop(), func() {})
	server.expect(data)
}
