package core

// This file declares Channel, which is made of parts, and the values that can be attached to
// one. A part's methods take the channel as an argument, which saves each part a pointer back
// to it. docs/architecture.md names the parts, and follows a write and a close through them.
//
// The comments in this package use a few words in a fixed sense:
//
//   - The head of a pipeline is its end at the socket, and the tail is its end at the
//     application. A handler is behind another if it is nearer to the tail.
//   - The backlog is the output that has been written but not yet taken by the kernel.
//   - To offer output is to give it to the kernel, which may take only part of it.
//   - A channel is sealed once Channel.Write refuses new messages. Those that it
//     accepted earlier are still sent.
//   - A channel is live while it delivers input, which is until a close reaches the
//     head or the channel fails.
//   - A loop serves a channel by doing the work that has been noted for it, at a
//     moment when none of its handlers is running (service.go).
//   - The desk is the channel that a loop is working on, with a buffer for its writes (desk.go).
//   - A gate queues outbound operations in front of one handler (gate.go).
//   - A mark follows a message through the pipeline, and carries its future (receipt.go).

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/gyre/gyre/internal/attributes"
	"github.com/gyre/gyre/internal/linkedlist"
	"github.com/gyre/gyre/internal/neterror"
	"github.com/gyre/gyre/internal/watchers"
)

// A Channel is one connection or datagram socket. It stays on one loop for
// life, where its events and outbound operations run.
//
// Any goroutine may call its methods. On the loop they take effect at once, and
// from elsewhere they are queued, but never out of the order they were made in.
// Two things follow. Another goroutine's write can land between two of a
// handler's, so a frame must be one write, or be made by an encoder. And what a
// task does to a channel is ordered by when it runs, not by when it was queued.
type Channel struct {
	loop     *Loop
	endpoint Endpoint
	settings atomic.Pointer[channelConfig]

	life       lifecycle               // how far it is from open to finished
	service    service                 // what its loop owes it
	slot       rosterSlot              // where its loop lists it
	pipeline   Pipeline                // its handlers, and which of them are running
	in         inbound                 // pauses, and input on its way to the handlers
	mail       mailbox                 // operations that wait their turn
	out        outbound                // writes and closes on their way through the handlers
	meter      meter                   // how much output it holds
	progress   progress                // when it last had a reason to wait longer for its peer
	sender     sender                  // output on its way to the kernel
	timers     linkedlist.List[*Timer] // the timers that end with it
	attributes attributes.Set
}

func (ch *Channel) setUp(l *Loop, config *channelConfig) {
	ch.loop = l
	ch.settings.Store(config)
	ch.pipeline.ch = ch
}

func (ch *Channel) config() *channelConfig { return ch.settings.Load() }

// Loop returns the channel's loop.
func (ch *Channel) Loop() EventLoop { return ch.loop.self }

// Pipeline returns the channel's handlers.
func (ch *Channel) Pipeline() *Pipeline { return &ch.pipeline }

// Active reports whether the socket is still open.
func (ch *Channel) Active() bool { return !ch.life.closed() }

// opError gives an I/O error the same shape on every transport.
func (ch *Channel) opError(op string, err error) *net.OpError {
	return &net.OpError{Op: op, Net: ch.config().network, Source: ch.LocalAddr(), Addr: ch.RemoteAddr(), Err: neterror.Bare(err)}
}

// containPanic is deferred around user code that belongs to the channel, so that a panic
// closes only this channel.
func (ch *Channel) containPanic() { ch.recovered(recover()) }

// recovered takes the result of recover, and closes the channel if there was a panic.
func (ch *Channel) recovered(value any) {
	if value != nil {
		err := newPanicError(value)
		ch.out.flight().failIf(err)
		ch.crash(err)
	}
}

func (ch *Channel) logFailure(message string, err error) {
	level, attrs := slog.LevelWarn, []any{"local", fmt.Sprint(ch.LocalAddr()), "remote", fmt.Sprint(ch.RemoteAddr()), "error", err}
	if errors.Is(err, ErrTooManyChannels) {
		level = slog.LevelDebug // Peers could otherwise flood the log by running into the limit.
	}
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		level, attrs = slog.LevelError, append(attrs, "stack", string(panicked.Stack))
	}
	ch.loop.log().Log(context.Background(), level, message, attrs...)
}

func (ch *Channel) datagrams() bool { return ch.config().datagrams }

// A Key names an attribute of type T that any channel may carry. Keys are told
// apart by identity. Any goroutine may call their methods.
type Key[T any] struct{ name string }

// NewKey returns a new key. The name is only for people.
func NewKey[T any](name string) *Key[T] { return &Key[T]{name: name} }

// String returns the key's name.
func (k *Key[T]) String() string { return k.name }

// Get returns the channel's value for the key, and whether it has one. A child channel
// without a value of its own has its parent's.
func (k *Key[T]) Get(ch *Channel) (value T, ok bool) {
	for ; ch != nil && !ok; ch = ch.parent() {
		value, ok = k.own(ch)
	}
	return value, ok
}

// own is Get without the parent. Core keeps its rarely needed facts this way, so that
// channels without them stay small.
func (k *Key[T]) own(ch *Channel) (value T, ok bool) {
	found, ok := ch.attributes.Get(k)
	value, _ = found.(T)
	return value, ok
}

// Set gives the channel a value for the key.
func (k *Key[T]) Set(ch *Channel, value T) { ch.attributes.Put(k, value) }

// setOnce sets the value unless the key already has one. It returns the key's value after that.
func (k *Key[T]) setOnce(ch *Channel, value T) T {
	value, _ = ch.attributes.PutOnce(k, value).(T)
	return value
}

// An endWatcher must hear of a channel's end: a set that it is in, a call of Await, or a mark
// that a handler has deferred.
type endWatcher interface{ channelEnded(ch *Channel) }

var endWatchersKey = NewKey[*watchers.Set[endWatcher]]("who waits for the channel's end")

// watchEnd adds w, unless it is there already. A caller that is not the loop must then check that
// the channel is still active, because otherwise w may have been added too late to be told.
func (ch *Channel) watchEnd(w endWatcher) {
	set, ok := endWatchersKey.own(ch)
	if !ok {
		set = endWatchersKey.setOnce(ch, &watchers.Set[endWatcher]{})
	}
	set.Add(w)
}

func (ch *Channel) unwatchEnd(w endWatcher) {
	if set, ok := endWatchersKey.own(ch); ok {
		set.Remove(w)
	}
}

// endWatchers returns the watchers in the order in which they were added.
func (ch *Channel) endWatchers() []endWatcher {
	if set, ok := endWatchersKey.own(ch); ok {
		return set.InOrder()
	}
	return nil
}
