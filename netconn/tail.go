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

func (t *tail) conn() *Conn { return (*Conn)(t) }

// OnAdded catches up with a FIN that went by before the connection was made.
func (t *tail) OnAdded(*core.Context) {
	if t.ch.InputEnded() {
		t.conn().endInput(io.EOF)
	}
}

func (t *tail) OnActive(*core.Context) {
	if t.accepter != nil && t.ch.Active() {
		t.accepter.offer(t.conn())
	}
}

func (t *tail) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *core.Buffer:
		t.conn().receive(m.Bytes())
	case []byte:
		t.conn().receive(m)
	case string:
		t.conn().receive([]byte(m))
	default:
		t.OnError(c, fmt.Errorf("gyre: netconn reads bytes, but a handler passed it a message of type %T", msg))
	}
}

// OnEOF keeps the FIN from closing the channel, which is the owner's to do.
func (t *tail) OnEOF(*core.Context) { t.conn().endInput(io.EOF) }

// OnError lets a handler's error close the channel. An I/O error has closed it
// already, and is for Read and Write to report rather than the log.
func (t *tail) OnError(c *core.Context, err error) {
	if err == io.EOF { // which Read must not pass off as the peer's FIN
		err = io.ErrUnexpectedEOF
	}
	t.conn().endInput(err)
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
	t.conn().endInput(net.ErrClosed)
	c.Close()
}

func (t *tail) OnInactive(*core.Context) { t.conn().endInput(cmp.Or(t.ch.Err(), net.ErrClosed)) }
