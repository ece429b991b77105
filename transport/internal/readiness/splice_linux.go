// This file makes a stream's endpoint a [core.Splicer].

package readiness

import (
	"errors"
	"io"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/sock"
)

var _ core.Splicer = (*endpoint)(nil)

func (e *endpoint) NewPipe() (io.ReadCloser, error) {
	if !e.loop.splices {
		return nil, errors.ErrUnsupported
	}
	pipe, err := sock.NewSplicePipe()
	if err != nil {
		return nil, err
	}
	return pipe, nil
}

func (e *endpoint) SetSplicing(on bool) { e.splicing = on }

func (e *endpoint) TrySendPipe(pipe io.ReadCloser, length int) (int, error) {
	n, err := e.socket.WriteFromPipe(pipe.(*sock.SplicePipe), length)
	if err == errors.ErrUnsupported {
		return 0, nil // the bytes are copied instead
	}
	return n, writeError(err)
}

// readToPipe reports whether it has dealt with the input. If not, an ordinary
// read must follow, which is also how the end of the stream is found.
func (e *endpoint) readToPipe() bool {
	link, ok := e.link.(core.PipeLink)
	if !ok {
		return false
	}
	pipe, room := link.EmptyPipe()
	if pipe == nil {
		return false
	}
	n, err := e.socket.ReadToPipe(pipe.(*sock.SplicePipe), room)
	link.ReceivedInPipe(n)
	if err == nil || err == errors.ErrUnsupported || sock.Transient(err) {
		return n > 0
	}
	e.link.ReadFailed(e.socket.ReadError(err))
	return true
}
