//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness

import "github.com/gyre/gyre/core"

type datagramEndpoint struct{ *endpoint }

func (e datagramEndpoint) serve(ready Interest) {
	if ready&Writable != 0 {
		e.reportRoom()
	}
	if ready&Readable != 0 {
		e.socket.ReportDatagrams(e.link, e.loop.syscalls, e.loop.memory.forDatagrams(), &e.guard, e.reading)
	}
}

func (e datagramEndpoint) SendDatagrams(batch []core.Datagram) (int, error) {
	sent, full, err := e.socket.SendDatagrams(e.loop.syscalls, batch)
	return sent, e.awaitRoom(full, err)
}
