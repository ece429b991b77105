package looptest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"

	"github.com/gyre/gyre/core"
)

var errNoNetwork = fmt.Errorf("looptest: there is no network: %w", errors.ErrUnsupported)

type transport struct{ driver *driver }

func (transport) Info() core.TransportInfo {
	return core.TransportInfo{Name: "looptest", Lacks: ^core.CapIORatio}
}

func (t transport) NewLoop(loop *core.Loop) (core.Driver, error) {
	t.driver.Loop = loop
	return t.driver, nil
}

func (transport) Listen(context.Context, string, string, core.SocketOptions) (net.Listener, error) {
	return nil, errNoNetwork
}

func (transport) Dial(context.Context, string, string, core.SocketOptions) (net.Conn, error) {
	return nil, errNoNetwork
}

func (d *driver) AttachListener(net.Listener, core.ListenerLink) (core.Acceptor, error) {
	return nil, errNoNetwork
}

func (d *driver) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	conn, ok := socket.(wireConn)
	if !ok {
		return nil, errNoNetwork
	}
	conn.wire.link = link
	return conn.wire, nil
}

// wireConn carries a wire through AdoptAsync, which uses nothing else of a net.Conn.
type wireConn struct {
	net.Conn
	wire *wire
}

func (c wireConn) LocalAddr() net.Addr { return c.wire.LocalAddr() }
func (c wireConn) Close() error        { return nil }

type address string

func (address) Network() string  { return "memory" }
func (a address) String() string { return string(a) }

const unlimited = math.MaxInt

// wire is the endpoint of a Channel, and stands for the kernel and the peer.
type wire struct {
	link    core.Link
	reading bool
	output  []byte
	room    int
	owes    bool // a Sent
	ended   bool
}

func (*wire) LocalAddr() net.Addr  { return address("local") }
func (*wire) RemoteAddr() net.Addr { return address("remote") }
func (w *wire) SetReading(on bool) { w.reading = on }

func (w *wire) Send(chunks [][]byte) (sent int, _ error) {
	for _, chunk := range chunks {
		n := min(len(chunk), w.room)
		w.output = append(w.output, chunk[:n]...)
		sent += n
		if w.room != unlimited {
			w.room -= n
		}
		w.owes = n < len(chunk)
	}
	return sent, nil
}

func (*wire) Unacked() (int, error) { return 0, nil }

func (w *wire) CloseWrite() error {
	w.ended = true
	return nil
}

func (w *wire) Close(bool) error {
	w.reading, w.owes, w.ended = false, false, true
	return nil
}
