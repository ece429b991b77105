package conformance

import (
	"errors"
	"io"
	"net"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// A peer is the far end of a connection, driven by blocking calls. Each has a
// deadline, and fails the case unless it goes as its name says.
type peer struct {
	net.Conn
	x *trial
}

func (x *trial) rawOptions() core.SocketOptions {
	if !x.has(core.CapOSSockets) {
		return core.SocketOptions{}
	}
	return core.SocketOptions{NoDelay: true, SendBuffer: socketBuffer, ReceiveBuffer: socketBuffer}
}

func (x *trial) closeAtEnd(resource io.Closer) { x.cleanup(func() { _ = resource.Close() }) }

func (x *trial) newPeer(conn net.Conn) *peer {
	x.closeAtEnd(conn)
	return &peer{conn, x}
}

func (x *trial) dialRaw(addr net.Addr) *peer {
	conn, err := x.transport.Dial(x.limited(), addr.Network(), addr.String(), x.rawOptions())
	require.NoError(x, err, "expected the transport's Dial to succeed")
	return x.layeredPeer(asClient, conn)
}

func (x *trial) listenRaw() net.Listener {
	listener, err := x.transport.Listen(x.limited(), "tcp", anyPort, x.rawOptions())
	require.NoError(x, err, "expected the transport's Listen to succeed")
	x.closeAtEnd(listener)
	return listener
}

func (x *trial) acceptRaw(listener net.Listener) *peer {
	conn, err := listener.Accept()
	require.NoError(x, err, "expected Accept on the transport's listener to succeed")
	return x.layeredPeer(asServer, conn)
}

func (p *peer) send(data []byte) {
	_ = p.SetWriteDeadline(p.x.deadline()) // a closed connection fails the write too
	n, err := p.Write(data)
	require.NoError(p.x, err, "expected the channel to take the peer's %d bytes, but it took %d", len(data), n)
}

func (p *peer) say(text string) { p.send([]byte(text)) }

// sendBehind sends from another goroutine, and returns a channel that closes
// when it has.
func (p *peer) sendBehind(data []byte) <-chan struct{} { return p.x.spawn(func() { p.send(data) }) }

// sendEndlessly sends from another goroutine until the connection ends.
func (p *peer) sendEndlessly() {
	p.x.spawn(func() {
		for err := error(nil); err == nil; {
			_, err = p.Write(payload(256 * kib))
		}
	})
}

func (p *peer) read(size int) []byte {
	_ = p.SetReadDeadline(p.x.deadline()) // a closed connection fails the read too
	got := make([]byte, size)
	n, err := io.ReadFull(p.Conn, got)
	require.NoError(p.x, err, "expected the peer to receive %d bytes, but it got %d", size, n)
	return got
}

func (p *peer) expect(want []byte) { p.x.sameBytes(want, p.read(len(want)), "what the peer received") }

func (p *peer) hear(text string) { p.expect([]byte(text)) }

// rest reads until the stream ends, and returns nil for a FIN.
func (p *peer) rest() ([]byte, error) {
	_ = p.SetReadDeadline(p.x.deadline()) // a closed connection fails the read too
	return io.ReadAll(p.Conn)
}

func (p *peer) expectEOF() {
	extra, err := p.rest()
	require.NoError(p.x, err, "expected the peer to see a clean end of stream")
	p.x.sameBytes(nil, extra, "what the peer received before the end of stream")
}

// expectSilence requires that nothing arrives for a while, not even FIN.
func (p *peer) expectSilence(why string) {
	require.NoError(p.x, p.SetReadDeadline(p.x.after(glance)))
	_, err := p.Read(make([]byte, 1))
	require.True(p.x, isTimeout(err), "expected nothing to reach the peer %s, but its read gave: %v", why, err)
}

func (p *peer) closeWrite() {
	conn, ok := p.Conn.(halfCloser)
	require.True(p.x, ok, "expected the transport's connections to have CloseWrite, but %T has none", p.Conn)
	require.NoError(p.x, conn.CloseWrite())
}

func (p *peer) hangUp() { require.NoError(p.x, p.Close()) }

// echoes requires that data comes back.
func (p *peer) echoes(data []byte) {
	sent := p.sendBehind(data)
	p.expect(data)
	<-sent
}

func (p *peer) ping() {
	p.say("ping")
	p.hear("ping")
}

// expectEnd requires that the stream ends, by FIN or by a reset.
func (p *peer) expectEnd() {
	_, err := p.rest()
	require.False(p.x, isTimeout(err), "expected the peer's connection to be closed")
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
