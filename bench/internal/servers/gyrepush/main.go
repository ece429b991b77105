//go:build servers

// Command gyrepush has the programs of a server that many peers stay connected to, on Gyre.
package main

import (
	"encoding/binary"
	"runtime/debug"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/tools/measure/programs"
	"github.com/gyre/gyre/internal/tools/measure/served"
	"github.com/gyre/gyre/transport"
)

func main() { served.Main(listen) }

func listen(spec served.Spec) (served.Server, error) {
	group, err := core.NewGroup(transport.Default(), core.WithLoops(spec.Loops), core.WithInputBudget(served.InputBudget))
	if err != nil {
		return served.Server{}, err
	}
	if spec.Program == served.Frames {
		debug.SetMemoryLimit(served.MemoryLimit)
		return programs.Listen(group, spec, frames)
	}
	members := core.NewChannelSet(core.AbortSlow)
	return programs.Listen(group, spec, programs.Only(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		if members.Add(c.Channel()) {
			c.Write(in)
		} else if err := members.Broadcast(in, nil); err != nil {
			c.Fail(err)
		}
	})))
}

var answerFrame = core.OnMessage(func(c *core.Context, body *core.Buffer) {
	c.Write(binary.BigEndian.AppendUint32(nil, uint32(body.Len())))
})

func frames(ch *core.Channel) error {
	field := codec.LengthField{Width: served.FrameHeader}
	return ch.Pipeline().Add(codec.LengthFieldDecoder(served.MaxFrame, field), answerFrame)
}
