package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// keptReply is the most room for replies that a session keeps between commands.
const keptReply = 16 << 10

// session answers one client.
type session struct {
	store   *store
	reply   []byte
	watched bool // an Idle handler watches the client's reading
}

func (s *session) OnRead(c *core.Context, msg any) {
	args := msg.(*command).args
	reply, err := s.run(c, s.reply[:0], args[0], args[1:])
	if err != nil {
		reply = fmt.Appendf(s.reply[:0], "-%v\r\n", err)
	}
	c.WriteBytes(reply)
	if cap(reply) <= keptReply {
		s.reply = reply
	}
}

// OnError explains why the parser gave up. EOF follows, and closes the channel.
func (s *session) OnError(c *core.Context, err error) {
	c.WriteBytes(fmt.Appendf(nil, "-ERR Protocol error: %v\r\n", err))
}

// OnWritability adds an idle timer when a client first falls behind with its reading.
// Clients that keep up so need no timer.
func (s *session) OnWritability(c *core.Context, _ bool) {
	if !s.watched {
		s.watched = true
		_ = c.AddBefore(handler.Idle(handler.WriteIdle, readPatience)) // fails only if the channel has closed
	}
}

// OnEvent ends a deadlock, in which the client is blocked in a write and the
// server waits for it to read. A closing channel discards its input, so the
// client's write returns, and it then finds the reason among its replies.
func (s *session) OnEvent(c *core.Context, event any) {
	if _, idle := event.(handler.IdleEvent); idle && c.Channel().OverReadLimit() {
		c.WriteBytes(fmt.Appendf(nil, "-ERR over %d MiB of replies are unread, so the rest of the pipeline was not run\r\n", maxUnread>>20))
		c.Close()
	}
}

// run appends the reply to a command to out.
func (s *session) run(c *core.Context, out, name []byte, args [][]byte) ([]byte, error) {
	var room [8]byte // longer than any name here
	lower := room[:copy(room[:], name)]
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	switch loop, n := c.Loop(), len(args); string(lower) {
	case "ping":
		if n == 0 {
			return append(out, "+PONG\r\n"...), nil
		}
		fallthrough
	case "echo":
		if n == 1 {
			return appendString(out, args[0]), nil
		}
	case "get":
		if n == 1 {
			return s.store.appendValue(loop, out, args[0]), nil
		}
	case "set":
		if n > 2 {
			return nil, errors.New("ERR syntax error: SET takes no options here")
		} else if n == 2 {
			return append(out, "+OK\r\n"...), s.store.set(loop, args[0], args[1])
		}
	case "del":
		if n > 0 {
			return appendNumber(out, ':', s.store.delete(loop, args)), nil
		}
	case "incr":
		if n == 1 {
			value, err := s.store.increment(loop, args[0])
			return appendNumber(out, ':', value), err
		}
	case "expire":
		if n == 2 {
			found, err := s.store.expire(loop, args[0], args[1])
			return appendNumber(out, ':', found), err
		}
	case "ttl":
		if n == 1 {
			return appendNumber(out, ':', s.store.timeToLive(loop, args[0])), nil
		}
	case "quit":
		c.Write("+OK\r\n")
		fallthrough
	case "post", "host:": // a web page must not get commands in through a request's body
		c.Close()
		return out, nil
	default:
		return nil, fmt.Errorf("ERR unknown command %.64q", name)
	}
	return nil, fmt.Errorf("ERR wrong number of arguments for '%s' command", string(lower))
}

func appendNumber(out []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(out, kind), n, 10), "\r\n"...)
}

func appendString(out, value []byte) []byte {
	return append(append(appendNumber(out, '$', int64(len(value))), value...), "\r\n"...)
}
