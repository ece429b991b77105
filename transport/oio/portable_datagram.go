package oio

import (
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
)

type datagramConn interface {
	socket
	net.PacketConn
}

type datagramEndpoint struct {
	endpoint
	socket   datagramConn
	from     net.Addr
	outgoing core.Datagram
}

func newDatagramEndpoint(s *sleeper, conn datagramConn, link core.Link) *datagramEndpoint {
	e := &datagramEndpoint{socket: conn}
	e.init(s, conn, link)
	e.read.block, e.read.report, e.write.block = e.receive, e.reportReceived, e.send
	return e
}

func (e *datagramEndpoint) receive() bool {
	return e.fill(func(p []byte) (n int, err error) {
		n, e.from, err = e.socket.ReadFrom(p)
		return n, err
	})
}

func (e *datagramEndpoint) reportReceived() {
	defer e.returnBuffer()
	switch {
	case e.closed:
	case e.readErr != nil:
		e.link.ReadFailed(commonError(e.readErr))
	case e.received == readSize:
		e.link.ReadFailed(os.NewSyscallError("read", syscall.EMSGSIZE))
	case e.from == nil: // an unbound Unix socket sent it
		e.link.ReceivedDatagram(e.buffer[:e.received], &net.UnixAddr{Net: e.local.Network()})
	default:
		e.link.ReceivedDatagram(e.buffer[:e.received], e.from)
	}
	e.link.BatchEnded()
}

// SendDatagrams takes only the first. In a batch, one that blocked would hold up
// the futures of those that had gone before it.
func (e *datagramEndpoint) SendDatagrams(batch []core.Datagram) (int, error) {
	e.outgoing = batch[0]
	e.startWrite()
	return 0, nil
}

func (e *datagramEndpoint) send() bool {
	e.stopBlocking()
	var err error
	if d := e.outgoing; d.Addr == nil {
		_, err = e.socket.Write(d.Data)
	} else {
		_, err = e.socket.WriteTo(d.Data, d.Addr)
	}
	e.outgoing, e.sent, e.writeErr = core.Datagram{}, 0, commonError(err)
	if err == nil {
		e.sent = 1
	}
	return true
}

func (e *datagramEndpoint) Send([][]byte) (int, error) { return 0, errors.ErrUnsupported }

func (e *datagramEndpoint) CloseWrite() error { return nil }
