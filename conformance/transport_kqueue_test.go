//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/kqueue"
)

func init() {
	register("kqueue", func() (core.Transport, error) { return kqueue.New(), nil })
}
