//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// This file lets any goroutine use a descriptor that its loop may close.

package sock

import (
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/netsock"
)

// guards locks every Guard. It is held for at most one dup, and a lock in each
// Guard would make every idle channel larger.
var guards sync.Mutex

// A Guard knows whether a descriptor's number still belongs to its socket.
type Guard struct{ closed bool }

// Close must come before the descriptor is closed, on its loop.
func (g *Guard) Close() {
	guards.Lock()
	g.closed = true
	guards.Unlock()
}

// Closed reports whether Close has been called. Only the loop may call it, as it takes no lock.
func (g *Guard) Closed() bool { return g.closed }

// Control calls use with a duplicate of fd, from any goroutine. The loop can
// then close fd without waiting, and use cannot reach the number's next owner.
func (g *Guard) Control(fd int, use func(fd uintptr)) error {
	duplicate, err := g.duplicate(fd)
	if err != nil {
		return err
	}
	defer func() {
		netsock.StopLingering(uintptr(duplicate))
		_ = unix.Close(duplicate)
	}()
	use(uintptr(duplicate))
	return nil
}

func (g *Guard) duplicate(fd int) (int, error) {
	guards.Lock()
	defer guards.Unlock()
	if g.closed {
		return 0, net.ErrClosed
	}
	return netsock.Duplicate(uintptr(fd))
}
