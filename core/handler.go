package core

// This file declares the events that a handler can take, and finds out which ones a handler does.

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
)

// A Handler is a value that implements at least one of the interfaces below.
// Events that it does not implement pass it by. All run on the channel's loop,
// where a panic closes that channel alone.
//
// Notices reach every handler that wants them, and need no passing on:
//
//	OnAdded  OnActive  OnReadComplete  OnWritability  OnResume  OnFlush
//	OnShutdown  OnInactive  OnRemoved
//
// The rest stop at the first handler that takes them, which passes them on
// through its [Context] if it likes:
//
//	from head to tail:  OnRead  OnEOF  OnEvent  OnError
//	from tail to head:  OnWrite  OnCloseWrite  OnClose
//
// A handler is never entered in the middle of its own call, except by something that the
// call itself starts: a write that travels back through the handler, a flush, or a change
// of the pipeline. Even then OnWrite is not entered during OnWrite, and no inbound event
// enters a handler that is running. Such calls wait until the handler has returned.
//
// A constructor with bad arguments can return an error as its Handler; adding
// that fails with it.
type Handler any

// AddedHandler hears that it has joined a pipeline, before any other event.
type AddedHandler interface{ OnAdded(c *Context) }

// ActiveHandler hears that the channel is connected, before any inbound event.
// One that is added later hears it straight after OnAdded.
type ActiveHandler interface{ OnActive(c *Context) }

// ReadHandler takes inbound messages. From the socket those are [*Buffer] or
// [*Datagram], lent until OnRead returns; their bytes may be altered in place.
// The tail drops what reaches it.
type ReadHandler interface{ OnRead(c *Context, msg any) }

// ReadCompleteHandler hears that a batch of reads has ended. What it writes
// goes out with that batch's writes.
type ReadCompleteHandler interface{ OnReadComplete(c *Context) }

// EOFHandler takes the peer's FIN, which follows the last byte. The tail closes
// the channel once no hold is left, unless [WithHalfClose] is on; so a handler
// that does not call [Context.FireEOF] keeps the channel open, until it is
// closed or sends its own FIN. A handler added after the EOF does not hear it,
// but can ask [Channel.InputEnded].
type EOFHandler interface{ OnEOF(c *Context) }

// EventHandler takes user events, which are any values that handlers fire.
type EventHandler interface{ OnEvent(c *Context, event any) }

// ErrorHandler takes errors. One that reaches the tail is logged and closes the
// channel, unless it concerns a single datagram. An I/O error on a stream has
// closed the channel already, and comes just before OnInactive.
type ErrorHandler interface{ OnError(c *Context, err error) }

// WritabilityHandler hears that the backlog has crossed a watermark. The states
// alternate, starting with false, and are never reported from inside a write.
// A handler added while the channel is unwritable hears so after OnActive.
type WritabilityHandler interface {
	OnWritability(c *Context, writable bool)
}

// ResumeHandler hears that [Channel.Paused] has ended, so that it can emit what
// it held back. Handlers hear it from tail to head, as the oldest messages are
// the furthest on.
type ResumeHandler interface{ OnResume(c *Context) }

// ShutdownHandler hears that the group is shutting down. The channel still
// works, and is closed once no hold is left; OnShutdown is in time to take one.
// A handler added afterwards hears it after OnActive.
type ShutdownHandler interface{ OnShutdown(c *Context) }

// InactiveHandler hears, once, that the channel has closed. [Channel.Err] says
// why.
type InactiveHandler interface{ OnInactive(c *Context) }

// RemovedHandler hears that it has left the pipeline, as its last event. All
// handlers leave after OnInactive. Its context still passes messages on.
type RemovedHandler interface{ OnRemoved(c *Context) }

// WriteHandler takes outbound messages. Bytes come as a [*Buffer] that is lent
// until OnWrite returns and must not be altered. Whatever the handler writes
// meanwhile is covered by the message's future. An error fails that future, or
// goes to OnError if there is none.
type WriteHandler interface {
	OnWrite(c *Context, msg any) error
}

// FlushHandler hears that output is about to be sent, or the pipeline to change,
// and must write whatever it has buffered. To keep writes for longer, use
// [Context.PauseWrites]. A channel that fails or panics is flushed once more, with
// the cause in [Channel.Err], and what is written then is still sent.
type FlushHandler interface{ OnFlush(c *Context) }

// CloseWriteHandler takes a request to send FIN, once. It calls
// [Context.CloseWrite] at once or later.
type CloseWriteHandler interface{ OnCloseWrite(c *Context) }

// CloseHandler takes a request to close, once. It calls [Context.Close] at once
// or later. Aborts and failures do not ask.
type CloseHandler interface{ OnClose(c *Context) }

// OnMessage returns a handler that gives messages of type T to handle and
// passes the rest on. It keeps no state, so channels can share it.
//
// A stream's bytes and a decoder's frames are [*Buffer], never []byte or
// string. The first time that a message is passed on to nobody, the group logs
// a warning.
func OnMessage[T any](handle func(c *Context, msg T)) Handler {
	if handle == nil {
		return nil
	}
	if handle, ok := any(handle).(func(*Context, *Buffer)); ok {
		return &bufferHandler{handle}
	}
	return &messageHandler[T]{handle}
}

type messageHandler[T any] struct{ handle func(*Context, T) }

func (h *messageHandler[T]) OnRead(c *Context, msg any) {
	if typed, ok := msg.(T); ok {
		h.handle(c, typed)
	} else {
		passOnUnwanted[T](c, msg)
	}
}

// bufferHandler is messageHandler for a *Buffer, the commonest case. A generic method would
// cost each message an extra call.
type bufferHandler struct{ handle func(*Context, *Buffer) }

func (h *bufferHandler) OnRead(c *Context, msg any) {
	if typed, ok := msg.(*Buffer); ok {
		h.handle(c, typed)
	} else {
		passOnUnwanted[*Buffer](c, msg)
	}
}

// passOnUnwanted passes a message on. If no handler follows, the program has probably named
// the wrong type, so the group logs one warning.
func passOnUnwanted[Wanted any](c *Context, msg any) {
	if c.ch.pipeline.nextInbound(c, onRead) == nil {
		c.ch.loop.group.strayMessage.Do(func() {
			c.ch.loop.log().Warn("gyre: dropping messages that no handler takes",
				"type", fmt.Sprintf("%T", msg), "wanted", reflect.TypeFor[Wanted]().String())
		})
	}
	c.FireRead(msg)
}

// OnWrite returns a handler that gives outbound messages of type T to encode and
// passes the rest on. It keeps no state, so channels can share it. Bytes come as
// a [*Buffer], however they were written.
func OnWrite[T any](encode func(c *Context, msg T) error) Handler {
	if encode == nil {
		return nil
	}
	return &typedEncoder[T]{encode}
}

type typedEncoder[T any] struct{ encode func(*Context, T) error }

func (h *typedEncoder[T]) OnWrite(c *Context, msg any) error {
	if typed, ok := msg.(T); ok {
		return h.encode(c, typed)
	}
	c.Write(msg)
	return nil
}

// eventSet is the events that a handler implements.
type eventSet uint16

const (
	onAdded eventSet = 1 << iota
	onActive
	onRead
	onReadComplete
	onEOF
	onEvent
	onError
	onWritability
	onResume
	onShutdown
	onInactive
	onRemoved
	onWrite
	onFlush
	onCloseWrite
	onClose
)

const outboundEvents = onWrite | onFlush | onCloseWrite | onClose

// knownHandlers spares each new channel the reflection on its handlers' types.
var knownHandlers sync.Map

// eventsOf finds a handler's events, and refuses a method that only looks like
// one, since it would never be called.
func eventsOf(h Handler) (eventSet, error) {
	if h == nil {
		return 0, errors.New("gyre: the handler is nil")
	}
	if events, ok := knownHandlers.Load(reflect.TypeOf(h)); ok {
		return events.(eventSet), nil
	}
	if err, ok := h.(error); ok {
		return 0, err
	}
	t := reflect.TypeOf(h)
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t) // to notice methods that need a pointer
	}
	// The names are constants so that the linker can still drop unused methods.
	i := inspection{handler: h}
	inspect[AddedHandler](&i, onAdded, has(t.MethodByName("OnAdded")))
	inspect[ActiveHandler](&i, onActive, has(t.MethodByName("OnActive")))
	inspect[ReadHandler](&i, onRead, has(t.MethodByName("OnRead")))
	inspect[ReadCompleteHandler](&i, onReadComplete, has(t.MethodByName("OnReadComplete")))
	inspect[EOFHandler](&i, onEOF, has(t.MethodByName("OnEOF")))
	inspect[EventHandler](&i, onEvent, has(t.MethodByName("OnEvent")))
	inspect[ErrorHandler](&i, onError, has(t.MethodByName("OnError")))
	inspect[WritabilityHandler](&i, onWritability, has(t.MethodByName("OnWritability")))
	inspect[ResumeHandler](&i, onResume, has(t.MethodByName("OnResume")))
	inspect[ShutdownHandler](&i, onShutdown, has(t.MethodByName("OnShutdown")))
	inspect[InactiveHandler](&i, onInactive, has(t.MethodByName("OnInactive")))
	inspect[RemovedHandler](&i, onRemoved, has(t.MethodByName("OnRemoved")))
	inspect[WriteHandler](&i, onWrite, has(t.MethodByName("OnWrite")))
	inspect[FlushHandler](&i, onFlush, has(t.MethodByName("OnFlush")))
	inspect[CloseWriteHandler](&i, onCloseWrite, has(t.MethodByName("OnCloseWrite")))
	inspect[CloseHandler](&i, onClose, has(t.MethodByName("OnClose")))
	switch {
	case has(t.MethodByName("OnEof")) || has(t.MethodByName("OnInActive")) || has(t.MethodByName("OnShutDown")):
		return 0, fmt.Errorf("gyre: %T has an event's name in the wrong case: write OnEOF, OnInactive, OnShutdown", h)
	case i.err != nil:
		return 0, i.err
	case i.events == 0:
		return 0, fmt.Errorf("gyre: %T handles no event: give it a method such as OnRead, or use OnMessage", h)
	}
	knownHandlers.Store(reflect.TypeOf(h), i.events)
	return i.events, nil
}

type inspection struct {
	handler Handler
	events  eventSet
	err     error
}

func has(_ reflect.Method, ok bool) bool { return ok }

// inspect notes whether the handler implements I. named says whether it has a method of that name.
func inspect[I any](i *inspection, event eventSet, named bool) {
	_, implements := i.handler.(I)
	switch want := reflect.TypeFor[I](); {
	case implements:
		i.events |= event
	case named && reflect.PointerTo(reflect.TypeOf(i.handler)).Implements(want):
		i.err = fmt.Errorf("gyre: only a pointer to %T is a %v, so add one", i.handler, want)
	case named:
		i.err = fmt.Errorf("gyre: %T has a method with an event's name but the wrong signature: see %v", i.handler, want)
	}
}
