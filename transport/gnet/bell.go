//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"github.com/gyre/gyre/transport/internal/sock"
	"github.com/gyre/gyre/transport/internal/waker"
)

// newBell returns a waker on sockets, since gnet polls nothing else.
func newBell() (waker.Waker, error) {
	pair, err := sock.Pair()
	if err != nil {
		return waker.Waker{}, err
	}
	return waker.Over(pair)
}
