package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

func init() {
	register("oio", func() (core.Transport, error) { return oio.New(), nil })
}
