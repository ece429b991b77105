package uring

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

// datagramsPerTurn keeps one busy channel from starving its neighbours.
const datagramsPerTurn = 64

// datagrams only waits in the ring. recvmmsg and sendmmsg batch already, and
// they leave a paused channel's datagrams in the kernel, whereas a multishot
// receive would take each into a buffer fit for the largest.
type datagrams struct{ endpoint }

func (d *datagrams) inputRequest() sqe { return pollRequest(unix.POLLIN) }

func (d *datagrams) complete(c completion) {
	switch {
	case d.closed:
	case c.kind == kindOutput:
		d.completeWait(c)
	default:
		d.receive()
	}
}

func (d *datagrams) receive() {
	for count, more := 0, true; more && count < datagramsPerTurn && d.wanted; {
		arrivals, waiting, err := d.socket.ReadDatagrams(d.loop.inbox)
		for _, arrival := range arrivals {
			if !d.closed {
				arrival.Report(d.link)
			}
		}
		if lasting(err) != nil && !d.closed {
			d.link.ReadFailed(os.NewSyscallError("read", err))
		}
		count, more = count+len(arrivals), waiting
	}
	d.link.BatchEnded()
}

func (d *datagrams) SendDatagrams(batch []core.Datagram) (sent int, err error) {
	for n := 0; sent < len(batch) && err == nil; sent += n {
		n, err = d.socket.WriteDatagrams(batch[sent:])
	}
	if err == unix.EINTR || err == unix.EAGAIN && d.socket.CanAwaitRoom() {
		d.awaitRoom()
		return sent, nil
	}
	return sent, os.NewSyscallError("write", err)
}

// Send is never called on a datagram channel.
func (d *datagrams) Send([][]byte) (int, error) { return 0, errors.ErrUnsupported }

func (d *datagrams) Close(bool) error { return d.closeAndWait() }
