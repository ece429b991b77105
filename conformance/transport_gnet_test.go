//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/gnet"
)

func init() {
	register("gnet", func() (core.Transport, error) { return gnet.New(), nil })
}
