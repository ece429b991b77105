package kqueue_test

import (
	"testing"

	"github.com/gyre/gyre/transport/kqueue/internal/double"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
)

// newKernel returns the double, and fails the test on a violation.
func newKernel(t *testing.T) kevent.Kernel {
	return double.New(double.Profile{UserFilter: true}, func(violation string) { t.Error(violation) })
}

// newLaxKernel is for tests of what only FreeBSD is known to do.
func newLaxKernel(*testing.T) kevent.Kernel {
	return double.New(double.Profile{UserFilter: true}, func(string) {})
}
