//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"net"
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
)

// MaxDatagram is the largest datagram that is received. Only a Unix socket can
// carry more.
const MaxDatagram = 64 << 10

// Arrival is one received datagram.
type Arrival struct {
	Data      []byte
	From      net.Addr
	Truncated bool
}

// report gives the datagram to a link, or an error if it is not whole.
func (a Arrival) report(link core.Link) {
	if a.Truncated {
		link.ReadFailed(os.NewSyscallError("recvmsg", syscall.EMSGSIZE))
	} else {
		link.ReceivedDatagram(a.Data, a.From)
	}
}

// canAwaitRoom reports whether a datagram send that met EAGAIN can wait for writability.
// On an unconnected Unix socket it is the receiver that is full, which no poller shows.
func (s *Socket) canAwaitRoom() bool { return !s.isUnix() || s.Remote != nil }

// datagramsPerTurn keeps one busy channel from starving its neighbours.
const datagramsPerTurn = 64

// DatagramCalls are a socket's calls for datagrams, which a test may replace.
type DatagramCalls interface {
	ReadDatagrams(s *Socket, in *Inbox) (_ []Arrival, more bool, _ error)
	WriteDatagrams(s *Socket, batch []core.Datagram) (int, error)
}

// SystemDatagrams is the real [DatagramCalls].
type SystemDatagrams struct{}

// ReadDatagrams implements [DatagramCalls].
func (SystemDatagrams) ReadDatagrams(s *Socket, in *Inbox) ([]Arrival, bool, error) {
	return s.ReadDatagrams(in)
}

// WriteDatagrams implements [DatagramCalls].
func (SystemDatagrams) WriteDatagrams(s *Socket, batch []core.Datagram) (int, error) {
	return s.WriteDatagrams(batch)
}

// A DatagramPort receives and sends a socket's datagrams. Its transport does the waiting.
type DatagramPort struct {
	Socket *Socket
	Guard  *Guard
	Link   core.Link
	Calls  DatagramCalls

	replyAddrs bool
}

// ReportReplyAddrs implements [core.ReplyAddrReporter].
func (p *DatagramPort) ReportReplyAddrs() error {
	p.replyAddrs = true
	return p.Socket.askForLocalAddrs()
}

// Receive gives the link one turn's share of the waiting datagrams. It asks the
// kernel only while reading returns true, and stops if a handler closes the socket.
func (p *DatagramPort) Receive(in *Inbox, reading func() bool) {
	in.replyAddrs = p.replyAddrs
	for count := 0; count < datagramsPerTurn && reading(); {
		arrivals, more, err := p.Calls.ReadDatagrams(p.Socket, in)
		for _, arrival := range arrivals {
			if !p.Guard.Closed() {
				arrival.report(p.Link)
			}
		}
		if err != nil && !Transient(err) {
			p.Link.ReadFailed(os.NewSyscallError("read", err))
		}
		count += len(arrivals)
		if !more {
			break
		}
	}
	p.Link.BatchEnded()
}

// Transmit sends a batch until one fails, or until the socket is full and
// the caller must wait for it to be writable.
func (p *DatagramPort) Transmit(batch []core.Datagram) (sent int, full bool, err error) {
	for n := 0; sent < len(batch) && err == nil; sent += n {
		n, err = p.Calls.WriteDatagrams(p.Socket, batch[sent:])
	}
	if err == syscall.EINTR || err == syscall.EAGAIN && p.Socket.canAwaitRoom() {
		return sent, true, nil
	}
	return sent, false, os.NewSyscallError("write", err)
}
