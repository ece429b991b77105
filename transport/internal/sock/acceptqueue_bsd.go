//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import "net"

// An acceptQueue has no state here: accept itself says when the queue is empty.
type acceptQueue struct{}

func (acceptQueue) take(l *Listener) (fd int, peer net.Addr, err error) { return l.acceptAny() }

func (acceptQueue) beginRun() {}
