// This file owns the transport that lets a group adopt wires, and nothing else.

package looptest

import (
	"context"
	"errors"
	"fmt"
	"io"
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
