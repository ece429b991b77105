package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/pool"
)

// A client makes calls for any number of goroutines. They share a connection, which
// its pool replaces if it is lost.
type client struct {
	pool    *pool.Pool
	lastID  atomic.Uint64
	waiting sync.Map // from id to chan message
}

func newClient(group *core.Group, addr string) (cl *client, err error) {
	cl = &client{}
	dial := func(ctx context.Context) (*core.Channel, error) {
		return group.Dial(ctx, "tcp", addr, func(ch *core.Channel) error {
			return speak(ch, core.OnMessage(cl.deliver))
		})
	}
	// Any answer, even an error, shows that the server is still there.
	ping := func(ctx context.Context, ch *core.Channel) error {
		_, err := cl.exchangeOn(ctx, ch, message{id: cl.lastID.Add(1), verb: "ping"})
		return err
	}
	cl.pool, err = pool.New(group, dial, pool.WithSharing(maxInFlight), pool.WithHealthCheck(10*time.Second, ping))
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
	ch, err := cl.pool.Acquire(ctx)
	if err != nil {
		return message{}, err
	}
	defer cl.pool.Release(ch)
	return cl.exchangeOn(ctx, ch, request)
}

func (cl *client) exchangeOn(ctx context.Context, ch *core.Channel, request message) (message, error) {
	answered := make(chan message, 1)
	cl.waiting.Store(request.id, answered)
	defer cl.waiting.Delete(request.id)
	// This waits while the server is behind, so that requests cannot pile up.
	if err := ch.WriteContext(ctx, request); err != nil {
		return message{}, err
	}
	select {
	case answer := <-answered:
		return answer, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	case <-ch.Closed().Done():
		if len(answered) > 0 { // it came just before the close
			return <-answered, nil
		}
		return message{}, cmp.Or(ch.Err(), net.ErrClosed)
	}
}
