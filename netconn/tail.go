package netconn

import (
	"cmp"
	"fmt"
	"io"
	"net"

	"github.com/gyre/gyre/core"
)

// tail is a Conn as the last handler of its pipeline. It is a type of its own so that
// the handler's methods are not part of Conn's API.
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

// OnEOF does not pass EOF on, since that would close the channel before its owner does.
func (t *tail) OnEOF(*core.Context) { t.conn().endInput(io.EOF) }

// OnError passes a handler's error on, which closes the channel. An I/O error has
// closed it already, and is not passed on: Read and Write report it instead of the log.
func (t *tail) OnError(c *core.Context, err error) {
	if err == io.EOF { // Read must return io.EOF only for the peer's FIN.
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

// OnClose ends a waiting Read at once, rather than after the output has been sent.
func (t *tail) OnClose(c *core.Context) {
	t.conn().endInput(net.ErrClosed)
	c.Close()
}

func (t *tail) OnInactive(*core.Context) { t.conn().endInput(cmp.Or(t.ch.Err(), net.ErrClosed)) }
