package core

// This file is the transport of groups that do no I/O.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// NewExecutorGroup makes a group whose loops run tasks and timers but do no
// I/O. It is the place for work that blocks; [WithLoops] says how much of it
// runs at once. Any goroutine may call it.
func NewExecutorGroup(options ...Option) (*Group, error) {
	return NewGroup(executorTransport{}, options...)
}

var errNoIO = fmt.Errorf("gyre: an executor group does no I/O: %w", errors.ErrUnsupported)

type executorTransport struct{}

func (executorTransport) Info() TransportInfo {
	return TransportInfo{Name: "executor", Lacks: ^Capability(0)}
}

func (executorTransport) NewLoop(loop *Loop) (Driver, error) {
	return newExecutorLoop(loop), nil
}

func newExecutorLoop(loop *Loop) *executorLoop {
	return &executorLoop{Loop: loop, woken: make(chan struct{}, 1), timer: time.NewTimer(0)}
}

func (executorTransport) Listen(context.Context, string, string, SocketOptions) (net.Listener, error) {
	return nil, errNoIO
}

func (executorTransport) Dial(context.Context, string, string, SocketOptions) (net.Conn, error) {
	return nil, errNoIO
}

type executorLoop struct {
	*Loop
	woken chan struct{}
	timer *time.Timer
}

func (e *executorLoop) Wait(timeout time.Duration) (int, error) {
	switch {
	case timeout < 0:
		<-e.woken
	case timeout > 0:
		e.timer.Reset(timeout)
		select {
		case <-e.woken:
		case <-e.timer.C:
		}
	}
	return 0, nil
}

func (e *executorLoop) Wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

func (e *executorLoop) Dispatch() {}

func (e *executorLoop) Attach(io.Closer, Link) (Endpoint, error) { return nil, errNoIO }

func (e *executorLoop) AttachListener(net.Listener, ListenerLink) (Acceptor, error) {
	return nil, errNoIO
}

func (e *executorLoop) Release() error {
	e.timer.Stop()
	return nil
}
