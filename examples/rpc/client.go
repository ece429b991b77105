package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// A client is one connection, on which any number of goroutines may make calls.
type client struct {
	ch      *core.Channel
	lastID  atomic.Uint64
	waiting sync.Map // from id to chan message
}

func dial(ctx context.Context, group *core.Group, addr string) (cl *client, err error) {
	cl = &client{}
	cl.ch, err = group.Dial(ctx, "tcp", addr, func(ch *core.Channel) error {
		return speak(ch, core.OnMessage(cl.deliver))
	})
	return cl, err
}

// deliver runs on the loop, so it never waits. It drops an answer that is late.
func (cl *client) deliver(_ *core.Context, answer message) {
	if caller, ok := cl.waiting.LoadAndDelete(answer.id); ok {
		caller.(chan message) <- answer
	}
}

// call returns a method's result. When ctx ends it gives up this call alone.
func (cl *client) call(ctx context.Context, method, text string) (string, error) {
	answer, err := cl.exchange(ctx, message{cl.lastID.Add(1), method, text})
	if err != nil {
		return "", fmt.Errorf("calling %.64q: %w", method, err)
	}
	if answer.verb != "ok" {
		return "", fmt.Errorf("calling %.64q: the server says %.256q", method, answer.text)
	}
	return answer.text, nil
}

func (cl *client) exchange(ctx context.Context, request message) (message, error) {
	if err := request.validate(); err != nil {
		return message{}, err
	}
	answered := make(chan message, 1)
	cl.waiting.Store(request.id, answered)
	defer cl.waiting.Delete(request.id)
	// This waits while the server is behind, so that requests cannot pile up.
	if err := cl.ch.WriteContext(ctx, request); err != nil {
		return message{}, err
	}
	select {
	case answer := <-answered:
		return answer, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	case <-cl.ch.Closed().Done():
		if len(answered) > 0 { // it came just before the close
			return <-answered, nil
		}
		return message{}, cmp.Or(cl.ch.Err(), net.ErrClosed)
	}
}
