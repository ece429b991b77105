package websocket_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/looptest"
)

// sink takes what is written, which the test's peer would allocate to keep.
type sink struct{ bytes int }

func (s *sink) OnWrite(_ *core.Context, msg any) error {
	s.bytes += msg.(*core.Buffer).Len()
	return nil
}

// echoer returns a function that feeds frames to an echo.
func echoer(t testing.TB, s side, frames ...frame) (feed func(), out *sink) {
	out = new(sink)
	e := s.openOn(t, looptest.NewLoop(t, core.WithScribbling(false)), out, s.codec(alone), echo)
	wire := s.wire(frames...)
	read := make([]byte, len(wire))
	return func() {
		copy(read, wire) // it is unmasked in place
		e.Feed(read)
	}, out
}

func TestAnEchoAllocatesNothing(t *testing.T) {
	if testenv.Race {
		t.Skip("under the race detector, pools drop what they are given")
	}
	bothSides(t, func(t *testing.T, s side) {
		for name, frames := range map[string][]frame{
			"whole":      {{fin | text, prose(64)}, {fin | data, noise(512)}, {fin | data, noise(16 << 10)}},
			"fragments":  {{text, prose(50)}, {ping, "p"}, {fin, prose(50)}},
			"compressed": {{fin | rsv1 | text, deflated("", prose(2000))}},
		} {
			feed, out := echoer(t, s, frames...)
			assert.Zero(t, testing.AllocsPerRun(20, feed), name)
			assert.Greater(t, out.bytes, 20*100, name)
		}
	})
}

func BenchmarkEchoOfABurst(b *testing.B) {
	feed, _ := echoer(b, server, slices.Repeat([]frame{{fin | data, noise(64)}}, 16)...)
	for b.Loop() {
		feed()
	}
}
