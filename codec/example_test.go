package codec_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// converse sends input to a server with the given initializer, and returns all
// that comes back.
func converse(initialize core.Initializer, input string) string {
	ctx := context.Background()
	group := must(core.NewGroup(transport.Default(), core.WithLoops(1)))
	defer func() { must(0, group.Shutdown(ctx)) }()
	listener := must(group.Listen(ctx, "tcp", "127.0.0.1:0", initialize))
	conn := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	defer func() { must(0, conn.Close()) }()
	must(io.WriteString(conn, input))
	must(0, conn.CloseWrite())
	return string(must(io.ReadAll(conn)))
}

func ExampleLineDecoder() {
	count := func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.LineDecoder(1024),
			codec.LineEncoder("\n"),
			core.OnMessage(func(c *core.Context, line *core.Buffer) {
				c.Write(fmt.Sprintf("%q has %d bytes", line, line.Len()))
			}),
		)
	}
	fmt.Print(converse(count, "one\r\nthree\nno ending"))
	// Output:
	// "one" has 3 bytes
	// "three" has 5 bytes
	// "no ending" has 9 bytes
}

func ExampleLengthField() {
	// A type byte, then four bytes of length that count themselves.
	field := codec.LengthField{Offset: 1, Width: 4, Adjustment: -4, KeepHeader: true}
	answer := func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.LengthFieldDecoder(1<<20, field),
			codec.LengthFieldEncoder(field),
			core.OnMessage(func(c *core.Context, frame *core.Buffer) {
				c.Write("A....got " + string(frame.Bytes()[5:]))
			}),
		)
	}
	fmt.Printf("%q\n", converse(answer, "Q\x00\x00\x00\x06hi"))
	// Output: "A\x00\x00\x00\ngot hi"
}

// Netstrings look like "5:hello,".
func ExampleDecoder() {
	netstring := func(c *core.Context, in *codec.Input) error {
		colon := in.Index(":")
		if colon < 0 {
			return nil
		}
		size, err := strconv.ParseUint(string(in.Bytes()[:colon]), 10, 16)
		if err != nil {
			return fmt.Errorf("the length of a netstring: %w", err)
		}
		end := colon + 1 + int(size)
		if !in.Need(end + 1) {
			return nil
		}
		if in.Bytes()[end] != ',' {
			return fmt.Errorf("a netstring ends in %q", in.Bytes()[end])
		}
		c.FireBytes(in.Next(end + 1)[colon+1 : end])
		return nil
	}
	echo := func(ch *core.Channel) error {
		return ch.Pipeline().Add(
			codec.Decoder(4096, netstring),
			codec.LineEncoder("\n"),
			core.OnMessage(func(c *core.Context, frame *core.Buffer) { c.Write(frame) }),
		)
	}
	fmt.Print(converse(echo, "5:hello,4:a:b,,"))
	// Output:
	// hello
	// a:b,
}

// A decoder that is replaced hands its unread bytes to its successor.
func Example_switchingProtocols() {
	upgrade := func(ch *core.Channel) error {
		lines := codec.LineDecoder(64)
		return ch.Pipeline().Add(lines, core.OnMessage(func(c *core.Context, frame *core.Buffer) {
			c.Write("[" + frame.String() + "]")
			if place := c.Pipeline().Context(lines); place != nil && frame.String() == "BINARY" {
				c.FireError(place.Replace(codec.VarintDecoder(1024)))
			}
		}))
	}
	fmt.Println(converse(upgrade, "hello\nBINARY\n\x03one\x03two"))
	// Output: [hello][BINARY][one][two]
}
