package conformance_test

import (
	"testing"

	"github.com/gyre/gyre/conformance"
	"github.com/gyre/gyre/transport/oio"
)

// This is the whole test of a transport. In a _test.go file, declare the
// function as TestConformance.
func ExampleRun() {
	testConformance := func(t *testing.T) {
		conformance.Run(t, oio.New())
	}
	_ = testConformance
}
