package oio

import (
	"errors"
	"io"

	"github.com/gyre/gyre/core"
)

// NewPortable returns what New does on Windows and Solaris.
func NewPortable(options ...Option) core.Transport {
	return newTransport("oio", newPortableLoop, options)
}

// NewBlindPortable is NewPortable without sight of acknowledgements, which Windows does not give.
func NewBlindPortable() core.Transport {
	return newTransport("oio", func(base *core.Loop) (core.Driver, error) { return blindLoop{&portableLoop{Loop: base}}, nil }, nil)
}

type blindLoop struct{ *portableLoop }

func (l blindLoop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	attached, err := l.portableLoop.Attach(socket, link)
	if stream, ok := attached.(*streamEndpoint); ok {
		return blindStream{stream}, nil
	}
	return attached, err
}

type blindStream struct{ *streamEndpoint }

func (blindStream) Unacked() (int, error) { return 0, errors.ErrUnsupported }
