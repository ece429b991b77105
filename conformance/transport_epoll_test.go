//go:build linux

package conformance

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
)

func init() {
	register("epoll", func() (core.Transport, error) { return epoll.New(), nil })
}
