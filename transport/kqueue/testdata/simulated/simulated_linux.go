// Package simulated lets this module's tests run the kqueue transport on Linux.
// It is under testdata because it is no part of the library, and not under
// internal because the tests of package conformance import it.
package simulated

import (
	"math/rand/v2"
	"testing"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/kqueue/internal/double"
	"github.com/gyre/gyre/transport/kqueue/internal/poller"
)

// New returns the kqueue transport on an unruly double of the kernel. The test
// fails if the transport does what some system with kqueue would not allow.
func New(t testing.TB) core.Transport {
	kernel := double.New(double.Profile{UserFilter: true, Unruly: true, Seed: rand.Uint64()})
	t.Cleanup(func() {
		for _, violation := range kernel.Violations() {
			t.Errorf("not portable to every kqueue: %s", violation)
		}
	})
	return readiness.Transport{
		Name:      "kqueue-simulated",
		NewPoller: func() (readiness.Poller, error) { return poller.New(kernel) },
		Syscalls:  kernel.Sockets(),
	}
}
