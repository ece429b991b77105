// Package simulated lets this module's tests run the kqueue transport on Linux.
// It is under testdata because it is no part of the library, and not under
// internal because the tests of package conformance import it.
package simulated

import (
	"context"
	"math/rand/v2"
	"net"
	"runtime/debug"
	"testing"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/kqueue/internal/double"
	"github.com/gyre/gyre/transport/kqueue/internal/poller"
)

// New returns the kqueue transport on an unruly double of the kernel. If the
// transport does what some system with kqueue would not allow, the test binary
// panics.
func New() core.Transport {
	if !testing.Testing() {
		panic("the simulated kqueue is only for tests")
	}
	kernel := double.New(double.Profile{UserFilter: true, Unruly: true, DefersDelivery: true, Seed: rand.Uint64()}, func(violation string) {
		// On a goroutine of its own, since a loop recovers panics under a handler.
		go func(stack []byte) { panic("not portable to every kqueue: " + violation + "\n" + string(stack)) }(debug.Stack())
	})
	return transport{readiness.Transport{
		Name:      "kqueue-simulated",
		NewPoller: func() (readiness.Poller, error) { return poller.New(kernel) },
		Syscalls:  kernel.Sockets(),
	}}
}

// transport gives the streams that it makes the buffers that macOS would.
type transport struct{ readiness.Transport }

func (t transport) Listen(ctx context.Context, network, address string, options core.SocketOptions) (net.Listener, error) {
	return t.Transport.Listen(ctx, network, address, double.Resized(options))
}

func (t transport) Dial(ctx context.Context, network, address string, options core.SocketOptions) (net.Conn, error) {
	return t.Transport.Dial(ctx, network, address, double.Resized(options))
}

func (t transport) NewLoop(base *core.Loop) (core.Driver, error) {
	l := loop{&readiness.Loop{}}
	return l, t.Init(l.Loop, base)
}

type loop struct{ *readiness.Loop }

func (l loop) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	return l.Loop.AttachListener(listener, listenerLink{link})
}

type listenerLink struct{ core.ListenerLink }

func (k listenerLink) SocketOptions() core.SocketOptions {
	return double.Resized(k.ListenerLink.SocketOptions())
}
