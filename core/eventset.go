package core

// This file finds out which events a handler takes.

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
)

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
	i.note(onAdded, inspect[AddedHandler](&i, has(t.MethodByName("OnAdded"))))
	i.note(onActive, inspect[ActiveHandler](&i, has(t.MethodByName("OnActive"))))
	i.note(onRead, inspect[ReadHandler](&i, has(t.MethodByName("OnRead"))))
	i.note(onReadComplete, inspect[ReadCompleteHandler](&i, has(t.MethodByName("OnReadComplete"))))
	i.note(onEOF, inspect[EOFHandler](&i, has(t.MethodByName("OnEOF"))))
	i.note(onEvent, inspect[EventHandler](&i, has(t.MethodByName("OnEvent"))))
	i.note(onError, inspect[ErrorHandler](&i, has(t.MethodByName("OnError"))))
	i.note(onWritability, inspect[WritabilityHandler](&i, has(t.MethodByName("OnWritability"))))
	i.note(onResume, inspect[ResumeHandler](&i, has(t.MethodByName("OnResume"))))
	i.note(onShutdown, inspect[ShutdownHandler](&i, has(t.MethodByName("OnShutdown"))))
	i.note(onInactive, inspect[InactiveHandler](&i, has(t.MethodByName("OnInactive"))))
	i.note(onRemoved, inspect[RemovedHandler](&i, has(t.MethodByName("OnRemoved"))))
	i.note(onWrite, inspect[WriteHandler](&i, has(t.MethodByName("OnWrite"))))
	i.note(onFlush, inspect[FlushHandler](&i, has(t.MethodByName("OnFlush"))))
	i.note(onCloseWrite, inspect[CloseWriteHandler](&i, has(t.MethodByName("OnCloseWrite"))))
	i.note(onClose, inspect[CloseHandler](&i, has(t.MethodByName("OnClose"))))
	if has(t.MethodByName("OnEof")) || has(t.MethodByName("OnInActive")) || has(t.MethodByName("OnShutDown")) {
		i.err = fmt.Errorf("gyre: %T has an event's name in the wrong case: write OnEOF, OnInactive, OnShutdown", h)
	}
	if i.err == nil && i.events == 0 {
		i.err = fmt.Errorf("gyre: %T handles no event: give it a method such as OnRead, or use OnMessage", h)
	}
	if i.err == nil {
		knownHandlers.Store(reflect.TypeOf(h), i.events)
	}
	return i.events, i.err
}

type inspection struct {
	handler Handler
	events  eventSet
	err     error
}

func (i *inspection) note(event eventSet, implemented bool) {
	if implemented {
		i.events |= event
	}
}

func has(_ reflect.Method, ok bool) bool { return ok }

func inspect[I any](i *inspection, named bool) bool {
	if !named {
		return false
	}
	if _, ok := i.handler.(I); ok {
		return true
	}
	want := reflect.TypeFor[I]()
	if reflect.PointerTo(reflect.TypeOf(i.handler)).Implements(want) {
		i.err = fmt.Errorf("gyre: only a pointer to %T is a %v, so add one", i.handler, want)
	} else {
		i.err = fmt.Errorf("gyre: %T has a method with an event's name but the wrong signature: see %v", i.handler, want)
	}
	return false
}
