package codec_test

import (
	"errors"
	"fmt"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// To switch both directions, keep the decoder and the encoder and replace each.
// An answer written before that still has the old framing. Going back takes a
// new decoder.
func Example_switchingBackAndForth() {
	initialize := func(ch *core.Channel) error {
		decoder, encoder := codec.LineDecoder(64), codec.LineEncoder("\n")
		use := func(newDecoder, newEncoder core.Handler) error {
			in, out := ch.Pipeline().Context(decoder), ch.Pipeline().Context(encoder)
			decoder, encoder = newDecoder, newEncoder
			return errors.Join(out.Replace(encoder), in.Replace(decoder))
		}
		return ch.Pipeline().Add(decoder, encoder, core.OnMessage(func(c *core.Context, frame *core.Buffer) {
			c.Write(frame)
			switch frame.String() {
			case "BINARY":
				c.FireError(use(codec.VarintDecoder(1024), codec.VarintEncoder()))
			case "TEXT":
				c.FireError(use(codec.LineDecoder(64), codec.LineEncoder("\n")))
			}
		}))
	}
	fmt.Printf("%q\n", converse(initialize, "BINARY\r\n\x03one\x04TEXTtwo\r\n"))
	// Output: "BINARY\n\x03one\x04TEXTtwo\n"
}
