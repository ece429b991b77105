// This file owns a call: one request of a client, from its submission to the end of
// its response.

package http1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/gyre/gyre/core"
)

// A call is one request of a client. It may use two connections in turn, if the first
// turns out to be dead.
type call struct {
	// These do not change once the call has been submitted.
	client      *Client
	origin      origin
	method      string
	wire        []byte // the head, and the body unless it is streamed
	asked       terms
	streamed    bool
	stream      io.Reader
	closeStream func()
	future      *core.Future[*Response]
	deliver     func(*Response, error)

	// The sender carries a streamed body.
	sender

	// These belong to the loop.
	repeatable bool // the request may be sent again if its connection is dead
	wantsFresh bool // the call has met a dead connection, so it avoids other idle ones
	pool       *pool
	conn       *clientConn
	waitTimer  *core.Timer
	stopWatch  func() bool // stops watching the caller's context
	body       *Body
	done       bool
}

func (c *Client) newCall(loop core.EventLoop, request *ClientRequest) *call {
	call := &call{client: c, closeStream: func() {}}
	call.loop = loop
	call.future, call.deliver = core.NewPromise[*Response](loop)
	if request != nil {
		call.stream = request.Stream
	}
	if closer, ok := call.stream.(io.Closer); ok {
		call.closeStream = sync.OnceFunc(func() { _ = closer.Close() })
	}
	return call
}

// reject fails a call that has not reached its loop.
func (c *call) reject(err error) {
	c.closeStream()
	c.deliver(nil, fmt.Errorf("http1: cannot send the request: %w", err))
}

func (c *call) submit(ctx context.Context, request *ClientRequest) {
	err := c.prepare(request)
	switch {
	case err != nil:
	case c.loop.Group() != c.client.group:
		err = errors.New("the loop is not one of the client's group")
	case ctx.Err() != nil:
		err = contextError(ctx)
	case c.loop.InEventLoop():
		c.begin(ctx)
	default:
		err = c.loop.Execute(func() { c.begin(ctx) })
	}
	if err != nil {
		c.reject(err)
	}
}

// contextError matches the context's error, and its cause if that is another.
func contextError(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != ctx.Err() {
		return fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return ctx.Err()
}

func (c *call) begin(ctx context.Context) {
	if ctx.Done() != nil {
		c.stopWatch = context.AfterFunc(ctx, func() { c.abort(contextError(ctx)) })
	}
	c.client.poolFor(c.loop, c.origin).dispatch(c)
}

// startStream begins to send a streamed body, behind the head.
func (c *call) startStream(conn *clientConn) {
	c.mu.Lock()
	if c.c, c.stage = conn.c, headSent; !c.streamed {
		c.stage = messageSent
	}
	c.mu.Unlock()
	if body, inbound := c.stream.(*Body); c.streamed && inbound {
		relay(body, c)
	} else if c.streamed {
		go c.copyStream()
	}
}

func (c *call) copyStream() {
	defer c.closeStream()
	defer func() {
		if value := recover(); value != nil {
			c.abort(panicError(value))
		}
	}()
	if _, err := io.Copy(sinkWriter{c}, c.stream); err != nil {
		c.streamFailed(err)
	} else {
		_ = c.complete(&Header{}) // a failure has ended the call
	}
}

type sinkWriter struct{ sink }

func (w sinkWriter) Write(p []byte) (int, error) { return writeWaiting(w.sink, p) }

func (c *call) offer(p []byte) (room *core.Future[struct{}], err error) {
	c.lockToSend()
	if err = c.refusal(); err == nil {
		err = c.put(c.scratch, p)
		room = c.whenWritable()
	}
	c.mu.Unlock()
	if err != nil {
		c.streamFailed(err)
	}
	return room, err
}

func (c *call) complete(trailer *Header) error {
	c.lockToSend()
	err := c.refusal()
	if err == nil {
		err = c.end(trailer)
	}
	c.mu.Unlock()
	if err != nil {
		c.streamFailed(err)
	} else {
		c.bodyChanged() // the wait for the response starts now
	}
	return err
}

// streamFailed ends the call because its body could not be sent. The exception is a
// connection that takes no more output: its server may have stopped reading in order to
// answer early, so the call goes on waiting for the response.
func (c *call) streamFailed(err error) {
	c.mu.Lock()
	already := c.stage == messageFailed
	c.fail(err)
	refused := !c.c.Channel().Writable() && errors.Is(err, net.ErrClosed)
	c.mu.Unlock()
	if !already && !refused {
		c.abort(err)
	} else if !already {
		c.bodyChanged()
	}
}

func (c *call) sendStage() sendStage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stage
}

func (c *call) bodyWanted() {}

func (c *call) bodyChanged() {
	later(c.loop, func() {
		if c.conn != nil {
			c.conn.advance()
		}
	})
}

// abort ends the call from any goroutine.
func (c *call) abort(cause error) {
	later(c.loop, func() {
		switch {
		case c.done:
		case c.conn != nil:
			c.conn.fail(cause)
		default:
			c.pool.withdraw(c)
			c.finish(cause, Header{})
		}
	})
}

// finish ends a call that has no connection any more. err is io.EOF for a whole response.
func (c *call) finish(err error, trailer Header) {
	c.done, c.wire = true, nil
	if c.stopWatch != nil {
		c.stopWatch()
	}
	c.mu.Lock()
	c.fail(errResponseEnded)
	c.mu.Unlock()
	if _, inbound := c.stream.(*Body); inbound {
		c.closeStream()
	} else if _, closes := c.stream.(io.Closer); closes {
		go c.closeStream() // Close may block, and is needed to interrupt a Read that waits
	}
	if err != io.EOF {
		err = fmt.Errorf("http1: %s to %s: %w", c.method, c.origin.address, err)
		c.deliver(nil, err)
	}
	if c.body != nil {
		c.body.disown()
		c.body.finish(err, trailer)
	}
}

var errResponseEnded = errors.New("http1: the exchange ended before the request's body did")

// handOver gives the connection of a response that switched protocols to initialize.
func (c *call) handOver(initialize core.Initializer) (*core.Channel, error) {
	conn := c.conn
	switch {
	case initialize == nil:
		return nil, errNilInitializer
	case conn == nil || conn.switched == nil:
		return nil, errors.New("http1: the response has no connection to hand over: it switched no protocol, or the connection has closed or been taken")
	}
	return conn.handOver(initialize)
}
