// Package corehook is what package core offers the library's other packages, but not its
// users. The protocols in codec/http1 and codec/websocket do not use it, so that a user's
// own protocol can do all that they do.
package corehook

import "github.com/gyre/gyre/internal/loopid"

// A Channel is the extra methods of a core.Channel; see [Of]. Any goroutine may call them.
type Channel interface {
	// ExcuseReset says that the peer has all the output that matters. Once the input has
	// ended too, a reset from the peer closes the channel without an error.
	ExcuseReset()
	// Joined reports whether core.Join has joined the channel to another.
	Joined() bool
	// Workers returns the set of goroutines that are running offloaded work for the group.
	// Its shutdown waits for that work, so Shutdown fails at once if one of them calls it.
	Workers() *loopid.Set
}

// Of returns the extra methods of a *core.Channel. Package core sets it. The argument has
// no precise type because this package cannot import core.
var Of func(ch any) Channel

// IgnorePauses takes a *core.Timeout for input, and lets it expire while the program
// has paused the channel, as idle events do. Only the channel's loop may call it.
var IgnorePauses func(timeout any)
