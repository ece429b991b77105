//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

type datagramEndpoint struct {
	*endpoint
	sock.DatagramPort
}

func (e *datagramEndpoint) serve(ready Interest) {
	if ready&Writable != 0 {
		e.reportRoom()
	}
	if ready&Readable != 0 {
		e.Receive(e.loop.memory.forDatagrams(), e.reading)
	}
}

func (e *datagramEndpoint) SendDatagrams(batch []core.Datagram) (int, error) {
	sent, full, err := e.Transmit(batch)
	return sent, e.awaitRoom(full, err)
}
