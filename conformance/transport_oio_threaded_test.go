//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/oio"
)

func init() {
	register("oio-threaded", func() (core.Transport, error) { return oio.NewThreaded(), nil })
}
