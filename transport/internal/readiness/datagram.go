//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"os"
	"syscall"

	"github.com/gyre/gyre/core"
)

// datagramsPerTurn keeps one busy channel from starving its neighbours.
const datagramsPerTurn = 64

type datagramEndpoint struct{ *endpoint }

func (e datagramEndpoint) serve(ready Interest) {
	if ready&Writable != 0 {
		e.reportRoom()
	}
	for count := 0; ready&Readable != 0 && count < datagramsPerTurn && e.reading(); {
		arrivals, more, err := e.loop.syscalls.ReadDatagrams(&e.socket, e.loop.memory.forDatagrams())
		for _, arrival := range arrivals {
			arrival.Report(e.link)
		}
		if err != nil && !transient(err) {
			e.link.ReadFailed(os.NewSyscallError("read", err))
		}
		if count += len(arrivals); !more {
			break
		}
	}
	e.link.BatchEnded()
}

func (e datagramEndpoint) SendDatagrams(batch []core.Datagram) (sent int, _ error) {
	for sent < len(batch) {
		n, err := e.loop.syscalls.WriteDatagrams(&e.socket, batch[sent:])
		sent += n
		if err == syscall.EINTR || err == syscall.EAGAIN && e.socket.CanAwaitRoom() {
			return sent, e.set(Writable, true)
		}
		if err != nil {
			return sent, os.NewSyscallError("write", err)
		}
	}
	return sent, nil
}
