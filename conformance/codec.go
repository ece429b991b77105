package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

func codecRules() []rule {
	return []rule{
		must("Framing survives however the transport cuts the stream.",
			by("Framing", framingSurvives), by("ByteAtATime", framingByteAtATime)),
		must("A decoder emits nothing while its channel is paused, and FIN waits behind its frames.",
			by("Pause", decoderHeedsPause)),
		must("A frame past the maximum is refused before it has arrived, and a frame cut short by FIN is reported. Earlier frames are delivered and answered first.",
			by("TooLong", frameTooLong), by("Truncated", frameTruncated)),
		must("A decoder that leaves the pipeline hands its unread bytes on.",
			by("SwitchProtocol", switchProtocol)),
	}
}

func lines(rest ...core.Handler) core.Initializer {
	return func(ch *core.Channel) error {
		return with(append([]core.Handler{codec.LineDecoder(kib), codec.LineEncoder("\n")}, rest...)...)(ch)
	}
}

func framingSurvives(x *trial) {
	const size, count = 3001, 60
	field := codec.LengthField{Width: 4}
	var frames []string
	for i := range count {
		frames = append(frames, fmt.Sprintf("%03d%s", i, strings.Repeat("x", size-3)))
	}
	g := x.group()
	for name, framing := range map[string]func() []core.Handler{
		"line": func() []core.Handler { return []core.Handler{codec.LineDecoder(size), codec.LineEncoder("\r\n")} },
		"delimiter": func() []core.Handler {
			return []core.Handler{codec.DelimiterDecoder(size, "||"), codec.DelimiterEncoder("||")}
		},
		"fixed length": func() []core.Handler {
			return []core.Handler{codec.FixedLengthDecoder(size), codec.FixedLengthEncoder(size)}
		},
		"length field": func() []core.Handler {
			return []core.Handler{codec.LengthFieldDecoder(size, field), codec.LengthFieldEncoder(field)}
		},
		"varint": func() []core.Handler { return []core.Handler{codec.VarintDecoder(size), codec.VarintEncoder()} },
	} {
		s := x.serve(g, with(append(framing(), echo())...), core.WithReadLimit(8*kib))
		app := x.newProbe()
		x.dialTo(g, s.Addr(), with(append(framing(), app)...))
		for _, frame := range frames {
			app.write(frame)
		}
		app.ch.CloseWrite()
		app.closesCleanly()
		require.True(x, slices.Equal(frames, app.messages()), "expected the %s frames to come back as they were sent", name)
	}
}

func framingByteAtATime(x *trial) {
	app := x.newProbe()
	near, far := x.accept(x.group(), lines(app))
	input := []byte("one\r\n\ntwo\nlast")
	for i := range input {
		far.send(input[i : i+1])
		near.expect(input[:i+1])
	}
	far.closeWrite()
	near.closesCleanly()
	require.Equal(x, []string{"one", "", "two", "last"}, app.messages())
}

func decoderHeedsPause(x *trial) {
	app := x.newProbe()
	stepper, resumes := x.stepper()
	near, far := x.accept(x.group(), lines(app, stepper))
	far.say("a\nb\nc\n")
	far.closeWrite()
	for frames := 1; frames <= 3; frames++ {
		resume := receive(x, resumes, "a frame after each resume")
		x.on(near.ch.Loop(), func() {})
		require.Equal(x, frames, app.count(read), "frames, against resumes")
		require.Zero(x, app.count(eof), "EOF events during a pause")
		resume()
	}
	near.closesCleanly()
	require.Equal(x, []string{"a", "b", "c"}, app.messages())
	require.Equal(x, []event{active, read, eof, inactive}, app.life())
}

// refusesSecondFrame sends a good frame and then bad, which must end the channel with want.
func (x *trial) refusesSecondFrame(bad string, fin bool, want error) {
	near, far := x.accept(x.group(), with(codec.LengthFieldDecoder(kib, codec.LengthField{Width: 2}), echo()))
	far.say("\x00\x04good" + bad)
	if fin {
		far.closeWrite()
	}
	far.hear("good")
	far.expectEOF()
	far.hangUp()
	near.closesWith(want)
}

func frameTooLong(x *trial) { x.refusesSecondFrame("\xff\xff", false, codec.ErrFrameTooLong) }

func frameTruncated(x *trial) { x.refusesSecondFrame("\x00\x09cut", true, codec.ErrTruncated) }

func switchProtocol(x *trial) {
	decoder := codec.LineDecoder(kib)
	_, far := x.accept(x.group(), with(decoder, &hooks{read: func(c *core.Context, line *core.Buffer) {
		assert.Equal(x, "UPGRADE", line.String())
		assert.NoError(x, c.Replace(echo()))
		c.Pipeline().Context(decoder).Remove()
	}}))
	far.say("UPGRADE\nraw\nbytes")
	far.hear("raw\nbytes")
	far.ping()
}
