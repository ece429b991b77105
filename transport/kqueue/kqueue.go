//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/internal/readiness"
	"github.com/gyre/gyre/transport/kqueue/internal/kevent"
	"github.com/gyre/gyre/transport/kqueue/internal/poller"
)

// New returns the transport. Any goroutine may call it.
func New() core.Transport {
	return readiness.Transport{
		Name:      "kqueue",
		NewPoller: func() (readiness.Poller, error) { return poller.New(kevent.System{}) },
		Syscalls:  readiness.System{},
	}
}
