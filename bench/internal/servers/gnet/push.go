//go:build servers && linux

package main

// This file has the programs of a server that many peers stay connected to.

import (
	"github.com/panjf2000/gnet/v2"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// broadcast writes to the members directly, which is gnet's quickest way, as they share a loop.
func (s *server) broadcast(c gnet.Conn) gnet.Action {
	data, _ := c.Next(-1)
	if _, joined := s.members[c]; !joined {
		s.members[c] = struct{}{}
		_, _ = c.Write(data) // a failed write closes the connection
		return gnet.None
	}
	for member := range s.members {
		_, _ = member.Write(data)
	}
	return gnet.None
}

func (s *server) OnClose(c gnet.Conn, _ error) gnet.Action {
	delete(s.members, c)
	return gnet.None
}

func answerFrames(c gnet.Conn) gnet.Action {
	for {
		header, _ := c.Peek(served.FrameHeader)
		size := served.FrameSize(header)
		if c.InboundBuffered() < size {
			return gnet.None
		}
		if _, err := c.Write(header); err != nil {
			return gnet.Close
		}
		_, _ = c.Discard(size)
	}
}
