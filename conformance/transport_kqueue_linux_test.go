package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/kqueue/testdata/simulated"
)

func init() {
	register("kqueue-simulated", func() (core.Transport, error) { return simulated.New(), nil })
}
