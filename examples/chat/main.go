// Chat passes each line to everyone who is connected; try it with nc. A client
// that is silent gets PING, and must answer with PONG or any other line.
//
// No client can harm another. Writes never wait, one that falls too far behind is
// dropped, and one that talks too fast is made to wait.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/examples/internal/server"
	"github.com/gyre/gyre/handler"
)

const (
	maxMembers     = 1000
	maxLine        = 1024      // bytes
	maxBacklog     = 512 << 10 // bytes that a member may fall behind
	linesPerSecond = 50        // at most: a member waits a second after each so many
	heartbeat      = 30 * time.Second
	maxPings       = 2               // that go unanswered
	closeTimeout   = 5 * time.Second // that a stuck member can delay a shutdown
)

var limits = []core.ChannelOption{core.WithMaxBacklog(maxBacklog), core.WithCloseTimeout(closeTimeout)}

func main() { server.Main("127.0.0.1:7001", listen) }

func listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	listener, err := group.Listen(ctx, "tcp", addr, newRoom().admit, limits...)
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}

// room is shared by all loops.
type room struct {
	limit   *handler.ConnectionLimit
	members *core.ChannelSet
	guests  atomic.Int64 // how many have joined so far
	order   sync.Mutex
}

// newRoom lets a slow member's lines queue, until it passes maxBacklog and is dropped.
func newRoom() *room {
	return &room{limit: handler.NewConnectionLimit(maxMembers), members: core.NewChannelSet(core.WaitForSlow)}
}

func (r *room) admit(ch *core.Channel) error {
	if err := r.limit.Admit(ch); err != nil {
		return err
	}
	return ch.Pipeline().Add(
		codec.LineDecoder(maxLine),
		codec.LineEncoder("\r\n"),
		handler.Idle(handler.ReadIdle, heartbeat),
		&member{room: r},
	)
}

// say broadcasts under a lock, so that all members see the lines in one order. A
// ChannelSet by itself keeps only the order of each sender's lines.
func (r *room) say(line string) {
	r.order.Lock()
	defer r.order.Unlock()
	if err := r.members.Broadcast(line, nil); err != nil {
		slog.Warn("a line was lost", "error", err)
	}
}

// member serves one client, on that client's loop.
type member struct {
	room  *room
	name  string
	lines int
}

func (m *member) OnActive(c *core.Context) {
	m.name = fmt.Sprint("guest", m.room.guests.Add(1))
	m.room.members.Add(c.Channel()) // A channel leaves the set when it closes.
	m.room.say("* " + m.name + " joined")
}

func (m *member) OnRead(c *core.Context, msg any) {
	if line := strings.Map(printable, msg.(*core.Buffer).String()); line != "" && line != "PONG" {
		m.room.say(m.name + ": " + line)
	}
	if m.lines++; m.lines%linesPerSecond == 0 {
		resume := c.Channel().Pause()
		_, err := c.Channel().Schedule(time.Second, resume)
		c.FireError(err)
	}
}

// printable keeps a client from controlling the others' terminals.
func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

func (m *member) OnEvent(c *core.Context, event any) {
	switch idle, ok := event.(handler.IdleEvent); {
	case !ok:
	case idle.Count <= maxPings:
		c.Write("PING")
	default:
		c.Write("* you have been silent for too long")
		c.Close()
	}
}

// OnError tells the client why it is dropped, such as for a line that is too long.
func (m *member) OnError(c *core.Context, err error) {
	c.Write("* " + err.Error())
	c.Close()
}

func (m *member) OnShutdown(c *core.Context) { c.Write("* the server is shutting down") }

func (m *member) OnInactive(*core.Context) { m.room.say("* " + m.name + " left") }
