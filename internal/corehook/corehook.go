// Package corehook is what package core offers the library's other packages, and not its users.
package corehook

import (
	"io"

	"github.com/gyre/gyre/internal/loopid"
)

// A Channel is a core.Channel as a goroutine that works for it sees it. Any
// goroutine may call its methods, and none of them allocates.
type Channel interface {
	// Post queues task on the channel's loop, behind the caller's operations on the
	// channel. It is never refused. If the loop has ended, task may run in the caller.
	Post(task func())
	// CloseAsked reports whether the channel has failed or anyone has asked for
	// its close. A handler may yet defer that close.
	CloseAsked() bool
	// ExcuseReset says that the peer has all the output that matters. Once its input
	// has ended too, a reset then closes the channel without an error. It allocates.
	ExcuseReset()
	// Joined reports whether core.Join has joined the channel to another.
	Joined() bool
	// OnGroupLoop reports whether the caller is one of the loops of the channel's group.
	OnGroupLoop() bool
	// Workers is the goroutines that the group's shutdown waits for. Shutdown fails at once in them.
	Workers() *loopid.Set
}

// A Gatherer is the endpoint of a stream whose sends join one submission for the
// whole turn. Such a send is owed an answer although the kernel has refused nothing,
// so core must not take it for a slow peer. Both methods are called on the loop.
type Gatherer interface {
	// Gathering reports whether the answer that the endpoint owes is for such a send.
	Gathering() bool
	// CollectSend gives that answer to the link now, if the kernel has it.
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

// Of takes a *core.Channel. Package core sets it, as this package cannot import that one.
var Of func(ch any) Channel

// IgnorePauses takes a *core.Timeout for input, and lets it expire while the program
// has paused the channel, as idle events do. Only the channel's loop may call it.
var IgnorePauses func(timeout any)
