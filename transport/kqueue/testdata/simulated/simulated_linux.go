// Package simulated lets this module's tests run the kqueue transport on Linux.
// It is under testdata because it is no part of the library, and not under
// internal because the tests of package conformance import it.
package simulated

import (
	"math/rand/v2"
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
	kernel := double.New(double.Profile{UserFilter: true, Unruly: true, Seed: rand.Uint64()}, func(violation string) {
		// On a goroutine of its own, since a loop recovers panics under a handler.
		go func(stack []byte) { panic("not portable to every kqueue: " + violation + "\n" + string(stack)) }(debug.Stack())
	})
	return readiness.Transport{
		Name:      "kqueue-simulated",
		NewPoller: func() (readiness.Poller, error) { return poller.New(kernel) },
		Syscalls:  kernel.Sockets(),
	}
}
