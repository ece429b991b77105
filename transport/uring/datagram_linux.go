package uring

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

// datagrams uses the ring only to poll, and then calls recvmmsg and sendmmsg. Those
// batch already, and leave a paused channel's datagrams in the kernel. A multishot
// receive would take each into a buffer large enough for any datagram.
type datagrams struct {
	endpoint
	sock.DatagramPort
}

func (d *datagrams) inputRequest() sqe { return pollRequest(unix.POLLIN) }

func (d *datagrams) complete(c completion) {
	switch {
	case d.closed:
	case c.kind == kindOutput:
		d.completeWait(c)
	default:
		d.Receive(d.loop.inbox, d.wantsInput)
	}
}

func (d *datagrams) SendDatagrams(batch []core.Datagram) (int, error) {
	sent, full, err := d.Transmit(batch)
	if full {
		d.awaitRoom()
	}
	return sent, err
}

// Send is never called on a datagram channel.
func (d *datagrams) Send([][]byte) (int, error) { return 0, errors.ErrUnsupported }

func (d *datagrams) Close(bool) error { return d.closeAndWait() }
