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

// Report gives the datagram to a link, or an error if it is not whole.
func (a Arrival) Report(link core.Link) {
	if a.Truncated {
		link.ReadFailed(os.NewSyscallError("recvmsg", syscall.EMSGSIZE))
	} else {
		link.ReceivedDatagram(a.Data, a.From)
	}
}

// CanAwaitRoom reports whether writability ends a datagram send's EAGAIN. On an
// unconnected Unix socket it is the receiver that is full, which no poller shows.
func (s *Socket) CanAwaitRoom() bool { return !s.isUnix() || s.Remote != nil }
