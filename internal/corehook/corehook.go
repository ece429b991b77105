// Package corehook is what package core offers the library's other packages, but not its
// users. The protocols in codec/http1 and codec/websocket do not use it, so that a user's
// own protocol can do all that they do.
package corehook

import (
	"io"

	"github.com/gyre/gyre/internal/loopid"
)

// A Channel is the extra methods of a core.Channel; see [Of]. Any goroutine may call them,
// and only ExcuseReset allocates.
type Channel interface {
	// Post queues task on the channel's loop, behind the caller's operations on the
	// channel. It is never refused. If the loop has ended, task may run in the caller.
	Post(task func())
	// CloseAsked reports whether the channel has failed or anyone has asked for
	// its close. A handler may yet defer that close.
	CloseAsked() bool
	// ExcuseReset says that the peer has all the output that matters. Once the input has
	// ended too, a reset from the peer closes the channel without an error.
	ExcuseReset()
	// Joined reports whether core.Join has joined the channel to another.
	Joined() bool
	// OnGroupLoop reports whether the caller is one of the loops of the channel's group.
	OnGroupLoop() bool
	// Workers returns the set of goroutines that are running offloaded work for the group.
	// Its shutdown waits for that work, so Shutdown fails at once if one of them calls it.
	Workers() *loopid.Set
}

// A Gatherer is the endpoint of a stream whose sends are submitted together at the end of a
// turn. Its Send reports a short send although the kernel has refused nothing, so core must
// not take that for a slow peer. Both methods are called on the loop.
type Gatherer interface {
	// Gathering reports whether the unfinished send is one that was only gathered.
	Gathering() bool
	// CollectSend reports the result of that send to the link now, if the kernel has it.
	CollectSend()
}

// A Splicer is the endpoint of a stream that can move bytes to another endpoint of its
// transport through a pipe in the kernel. core.Join uses it.
type Splicer interface {
	// NewPipe makes an empty pipe, whose Read does not block. Any endpoint of the
	// group may come to use it, one at a time, and any goroutine may close it.
	NewPipe() (io.ReadCloser, error)
	// SetSplicing starts or stops asking the link for a pipe before each read. It has
	// no effect unless the link is a [PipeLink].
	SetSplicing(on bool)
	// TrySendPipe sends what the kernel takes at once of the length bytes that a pipe holds.
	TrySendPipe(pipe io.ReadCloser, length int) (n int, err error)
}

// A PipeLink is the core.Link of a [Splicer]. A link that has been wrapped is not a
// PipeLink, so its wrapper still sees every byte.
type PipeLink interface {
	// EmptyPipe returns a pipe to read into and the most to read, or nil to ask for an
	// ordinary read. It runs no handler. If it returns a pipe, ReceivedInPipe must follow.
	EmptyPipe() (pipe io.ReadCloser, room int)
	// ReceivedInPipe reports that n bytes were read into that pipe. With zero bytes it
	// runs no handler, and only takes the pipe back.
	ReceivedInPipe(n int)
}

// Of returns the extra methods of a *core.Channel. Package core sets it. The argument has
// no precise type because this package cannot import core.
var Of func(ch any) Channel

// IgnorePauses takes a *core.Timeout for input, and lets it expire while the program
// has paused the channel, as idle events do. Only the channel's loop may call it.
var IgnorePauses func(timeout any)
