package oio

import (
	"fmt"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/netsock"
)

// New returns the transport "oio", whose loops are goroutines. Any goroutine
// may call it.
//
// A channel takes one descriptor, and holds no buffer while it is idle, except
// for a datagram channel on Windows. On Linux a timer of a millisecond or more
// can be a millisecond late, as Go's own can. On Windows each write is made by a
// goroutine, files are copied rather than sent by the kernel, and a close cannot
// see acknowledgements, so it waits for the peer's FIN or its silence.
func New(options ...Option) core.Transport {
	return newTransport("oio", newGoroutineLoop, options)
}

// An Option configures a transport. A bad one makes [core.NewGroup] fail.
type Option func(*transport)

// WithMaxChannels caps the channels and listeners that each group has a loop
// for. Past it a dial fails with [core.ErrTooManyChannels], and an accepted
// connection is closed and counted as a failed accept. The default, zero, is no
// cap.
func WithMaxChannels(limit int) Option {
	return func(t *transport) { t.info.MaxChannels = limit }
}

type transport struct {
	netsock.Network
	info    core.TransportInfo
	newLoop func(*core.Loop) (core.Driver, error)
}

func newTransport(name string, newLoop func(*core.Loop) (core.Driver, error), options []Option) *transport {
	t := &transport{newLoop: newLoop, info: core.TransportInfo{
		Name:           name,
		Lacks:          core.CapRebuild | core.CapSelectStrategy | core.CapIORatio,
		LoopPerChannel: true,
	}}
	for _, apply := range options {
		if apply != nil {
			apply(t)
		}
	}
	return t
}

func (t *transport) Info() core.TransportInfo { return t.info }

func (t *transport) NewLoop(base *core.Loop) (core.Driver, error) {
	if limit := t.info.MaxChannels; limit < 0 {
		return nil, fmt.Errorf("WithMaxChannels(%d): the cap cannot be negative", limit)
	}
	return t.newLoop(base)
}
