package codec_test

import (
	"bytes"
	"fmt"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// paragraphs joins lines until an empty one.
type paragraphs struct{ text codec.Store }

func (p *paragraphs) OnRead(c *core.Context, msg any) {
	switch line := msg.(*core.Buffer).Bytes(); {
	case len(line) == 0:
		c.FireBytes(p.text.Bytes())
		p.text.Reset(c.Channel())
	case p.text.Len()+len(line) > 4096:
		c.Fail(codec.ErrFrameTooLong)
	default:
		p.text.Append(c.Channel(), line)
	}
}

func (p *paragraphs) OnRemoved(c *core.Context) { p.text.Reset(c.Channel()) }

var writeBack = core.OnMessage(func(c *core.Context, msg *core.Buffer) { c.Write(msg) })

func ExampleStore() {
	join := func(ch *core.Channel) error {
		return ch.Pipeline().Add(codec.LineDecoder(80), codec.LineEncoder("\n"), &paragraphs{}, writeBack)
	}
	fmt.Print(converse(join, "one \ntwo\n\nthree\n\n"))
	// Output:
	// one two
	// three
}

// A name of at most 8 bytes is followed by a text of at most 1,024.
func ExampleInput_SetMax() {
	initialize := func(ch *core.Channel) error {
		named := false
		return ch.Pipeline().Add(codec.Decoder(8, func(c *core.Context, in *codec.Input) error {
			if end := in.Index("\n"); end >= 0 {
				c.FireBytes(bytes.ToUpper(in.Next(end + 1)))
				named = !named
				if named {
					in.SetMax(1024)
				} else {
					in.SetMax(8)
				}
			}
			return nil
		}), writeBack)
	}
	fmt.Print(converse(initialize, "ada\na text that is longer than a name\n"))
	// Output:
	// ADA
	// A TEXT THAT IS LONGER THAN A NAME
}

// A body that runs until EOF is counted as it arrives.
func ExampleInput_CallAtEOF() {
	initialize := func(ch *core.Channel) error {
		size := 0
		return ch.Pipeline().Add(codec.Decoder(4096, func(c *core.Context, in *codec.Input) error {
			in.CallAtEOF()
			size += len(in.Next(len(in.Bytes())))
			if in.AtEOF() {
				c.Write(fmt.Sprint(size, " bytes"))
			}
			return nil
		}))
	}
	fmt.Println(converse(initialize, "a body"))
	// Output: 6 bytes
}
