package netconn

import (
	"cmp"
	"fmt"
	"io"
	"net"

	"github.com/gyre/gyre/core"
)

// tail keeps the handler's methods off Conn.
type tail Conn

func (t *tail) OnActive(*core.Context) {
	if t.accepter != nil && t.ch.Active() {
		t.accepter.offer((*Conn)(t))
	}
}

func (t *tail) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *core.Buffer:
		t.receive(m.Bytes())
	case []byte:
		t.receive(m)
	case string:
		t.receive([]byte(m))
	default:
		t.OnError(c, fmt.Errorf("gyre: netconn reads bytes, but a handler passed it a message of type %T", msg))
	}
}

func (t *tail) receive(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || t.inputErr != nil {
		return
	}
	t.unread.add(p)
	if t.unread.size >= maxUnread && t.resume == nil {
		t.resume = t.ch.Pause()
	}
	t.readable.Broadcast()
}

// OnEOF keeps the FIN from closing the channel, which is the owner's to do.
func (t *tail) OnEOF(*core.Context) { t.endInput(io.EOF) }

// OnError lets a handler's error close the channel. An I/O error has closed it
// already, and is for Read and Write to report rather than the log.
func (t *tail) OnError(c *core.Context, err error) {
	if err == io.EOF { // which Read must not pass off as the peer's FIN
		err = io.ErrUnexpectedEOF
	}
	t.endInput(err)
	if t.ch.Active() {
		c.FireError(err)
	}
}

func (t *tail) OnShutdown(*core.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed && t.release == nil {
		t.release = t.ch.Hold()
	}
}

// OnClose spares a reader the wait for the output to drain.
func (t *tail) OnClose(c *core.Context) {
	t.endInput(net.ErrClosed)
	c.Close()
}

func (t *tail) OnInactive(*core.Context) { t.endInput(cmp.Or(t.ch.Err(), net.ErrClosed)) }

func (t *tail) endInput(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inputErr == nil {
		t.inputErr = err
		t.readable.Broadcast()
	}
}
