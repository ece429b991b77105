//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

// This file lets any goroutine use a descriptor that its loop may close.

package sock

import (
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/netsock"
)

// duplicating is held while a Guard's descriptor is duplicated. A lock in each Guard would
// make every idle channel larger. Loops take it only to close a socket that Control has
// been used on, so ordinary closes share no memory.
var duplicating sync.Mutex

// A Guard knows whether a descriptor's number still belongs to its socket.
type Guard struct{ state atomic.Uint32 }

// The bits of a Guard's state, which are never cleared.
const (
	guardClosed = 1 << iota
	guardControlled
)

// Close must come before the descriptor is closed, on its loop.
func (g *Guard) Close() {
	before := g.state.Or(guardClosed)
	if before&guardControlled != 0 {
		duplicating.Lock() // A duplicate that was begun before the close has been made after this.
		defer duplicating.Unlock()
	}
}

// Controlled reports whether Control has been called, so that a duplicate may exist.
func (g *Guard) Controlled() bool { return g.state.Load()&guardControlled != 0 }

// Closed reports whether Close has been called.
func (g *Guard) Closed() bool { return g.state.Load()&guardClosed != 0 }

// Control calls use with a duplicate of fd, from any goroutine. The loop can
// then close fd without waiting, and use cannot reach the number's next owner.
func (g *Guard) Control(fd int, use func(fd uintptr)) error {
	duplicate, err := g.duplicate(fd)
	if err != nil {
		return err
	}
	defer func() {
		netsock.StopLingering(uintptr(duplicate))
		netsock.StopBlocking(uintptr(duplicate))
		_ = unix.Close(duplicate)
	}()
	use(uintptr(duplicate))
	return nil
}

func (g *Guard) duplicate(fd int) (int, error) {
	duplicating.Lock()
	defer duplicating.Unlock()
	before := g.state.Or(guardControlled)
	if before&guardClosed != 0 {
		return 0, net.ErrClosed
	}
	return netsock.Duplicate(uintptr(fd))
}
