//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"errors"
	"syscall"

	"github.com/gyre/gyre/core"
)

// Inbox is the memory that datagrams are received into.
type Inbox struct {
	replyAddrs bool // never set here
	data       [MaxDatagram]byte
	arrival    [1]Arrival
}

// ReadDatagrams returns waiting datagrams, which last until the inbox is used
// again, and whether more may be waiting. Its error is a bare errno.
func (s *Socket) ReadDatagrams(in *Inbox) (_ []Arrival, more bool, _ error) {
	n, _, flags, from, err := syscall.Recvmsg(int(s.FD), in.data[:], nil, syscall.MSG_DONTWAIT)
	if err != nil {
		return nil, false, err
	}
	in.arrival[0] = Arrival{Data: in.data[:n], From: netAddr(s.Local.Network(), from), Truncated: flags&syscall.MSG_TRUNC != 0}
	return in.arrival[:], true, nil
}

func (*Socket) askForLocalAddrs() error { return errors.ErrUnsupported }

// WriteDatagrams sends the first of a batch, and perhaps more. An error is
// that of the first.
func (s *Socket) WriteDatagrams(batch []core.Datagram) (int, error) {
	if reply, ok := batch[0].Addr.(core.ReplyAddr); ok && reply.Local.IsValid() {
		return 0, errors.ErrUnsupported
	}
	to, err := s.receiver(batch[0].Addr, new(inetRoom))
	if err == nil {
		err = syscall.Sendto(int(s.FD), batch[0].Data, syscall.MSG_DONTWAIT, to)
	}
	if err != nil {
		return 0, err
	}
	return 1, nil
}
