package netconn

// This file owns what a connection has received and its owner has yet to read.

import (
	"errors"
	"io"
	"net"
	"os"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// Reading pauses at maxUnread bytes, and goes on at half of that.
const maxUnread = 128 << 10

// input is guarded by the connection's mutex.
type input struct {
	unread codec.Store
	end    error  // what Read returns after the unread bytes
	resume func() // ends the pause that lasts while too much is unread

	// A Read that waits lends its buffer, so that input is copied only once.
	lent   []byte
	filled int
}

// Read implements [net.Conn]. What has arrived can be read even after the
// channel has closed. [io.EOF] follows only if the peer ended the stream;
// otherwise the error is that of [core.Channel.Err], or [net.ErrClosed].
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case len(p) == 0:
			return 0, nil
		case c.readDeadline.passed:
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.in.unread.Len() > 0:
			return c.takeUnread(p), nil
		case c.in.end == io.EOF:
			return 0, io.EOF
		case c.in.end != nil:
			return 0, c.opError("read", c.in.end)
		case c.onGroupLoop():
			return 0, c.opError("read", core.ErrOnLoop)
		}
		if n := c.awaitInput(p); n > 0 {
			return n, nil
		}
	}
}

// awaitInput waits for any change, and returns how much input was put in p meanwhile.
func (c *Conn) awaitInput(p []byte) (n int) {
	if c.in.lent != nil { // Another Read has lent its buffer.
		c.readable.Wait()
		return 0
	}
	c.in.lent = p
	c.readable.Wait()
	n, c.in.lent, c.in.filled = c.in.filled, nil, 0
	return n
}

func (c *Conn) takeUnread(p []byte) int {
	n := copy(p, c.in.unread.Bytes())
	c.in.unread.Discard(c.ch, n)
	if c.in.unread.Len() <= maxUnread/2 {
		callOnce(&c.in.resume)
	}
	return n
}

// receive is called on the loop.
func (c *Conn) receive(p []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.in.end != nil {
		return
	}
	if c.in.unread.Len() == 0 {
		n := copy(c.in.lent[c.in.filled:], p)
		c.in.filled += n
		p = p[n:]
	}
	if len(p) > 0 {
		c.in.unread.Append(c.ch, p)
		if c.in.unread.Len() >= maxUnread && c.in.resume == nil {
			c.in.resume = c.ch.Pause()
		}
	}
	c.readable.Broadcast()
}

// endInput has Read return err after the unread bytes, unless the input has ended already.
func (c *Conn) endInput(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The budget closes a channel to free memory, which must not wait for the owner to read.
	if errors.Is(err, core.ErrOverInputBudget) {
		c.in.unread.Reset(c.ch)
		c.in.end = err
		c.readable.Broadcast()
	} else if c.in.end == nil {
		c.in.end = err
		c.readable.Broadcast()
	}
}
