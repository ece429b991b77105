package codec_test

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// everyCut feeds input and EOF to a new rig, cut in two at each place, and
// requires the same of them all.
func everyCut(t *testing.T, input string, want []string, newRig func() *rig) {
	t.Helper()
	for cut := range len(input) {
		r := newRig()
		r.FeedString(input[:cut], input[cut:])
		r.FeedEOF()
		if r.resume != nil {
			r.goOn()
		}
		require.Equal(t, want, r.seen, "cut at %d", cut)
		require.Zero(t, r.Loop().Group().MemoryStats().InputHeld)
	}
}

// change puts next in the place of r's decoder.
type change func(r *rig, next core.Handler) error

var changes = map[string]change{
	"Replace": func(r *rig, next core.Handler) error { return r.decoder.Replace(next) },
	"AddAfter, Remove": func(r *rig, next core.Handler) error {
		defer r.decoder.Remove()
		return r.decoder.AddAfter(next)
	},
	"Remove, AddBefore": func(r *rig, next core.Handler) error {
		r.decoder.Remove()
		return r.Pipeline().Context(&r.probe).AddBefore(next)
	},
	"Remove, AddAfter": func(r *rig, next core.Handler) error {
		r.decoder.Remove()
		return r.upstream.AddAfter(next)
	},
}

func TestASuccessorGetsTheSameWheneverItComes(t *testing.T) {
	const input = "UP\naabb"
	want := []string{"UP", "aa", "bb", eof}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			everyCut(t, input, want, func() *rig {
				r := newRig(t, codec.LineDecoder(9))
				r.on["UP"] = func(*core.Context) { require.NoError(t, change(r, codec.FixedLengthDecoder(2))) }
				return r
			})
			everyCut(t, input, want, func() *rig {
				r := newRig(t, codec.LineDecoder(9))
				r.on["UP"] = func(*core.Context) {
					resume := r.Pause()
					r.resume = func() {
						require.NoError(t, change(r, codec.FixedLengthDecoder(2)))
						resume()
					}
				}
				return r
			})
		})
	}
}

func TestALeftoverWaitsThroughAPauseForItsSuccessor(t *testing.T) {
	everyCut(t, "UP\naabb", []string{"UP", "aa", "bb", eof}, func() *rig {
		r := newRig(t, codec.LineDecoder(9))
		r.on["UP"] = func(c *core.Context) {
			resume := r.Pause()
			r.decoder.Remove()
			r.resume = func() {
				require.NoError(t, c.AddBefore(codec.FixedLengthDecoder(2)))
				resume()
			}
		}
		return r
	})
}

func TestAPartialFrameReachesASuccessorThatIsAddedInTheSameTask(t *testing.T) {
	r := newRig(t, codec.LineDecoder(9))
	r.FeedString("a")
	require.NoError(t, changes["Remove, AddBefore"](r, codec.FixedLengthDecoder(2)))
	r.FeedString("abb")
	assert.Equal(t, []string{"aa", "bb"}, r.seen)
}

func TestASkipOutlivesItsDecoder(t *testing.T) {
	skipper := func() *rig {
		return newRig(t, codec.Decoder(2, func(c *core.Context, in *codec.Input) error {
			err := c.Replace(codec.FixedLengthDecoder(2))
			in.Skip(4)
			return err
		}))
	}
	everyCut(t, "skipaabb", []string{"aa", "bb", eof}, skipper)
	everyCut(t, "ski", []string{truncated, eof}, skipper)
}

func TestInputThatAnErrorEndedStaysEnded(t *testing.T) {
	everyCut(t, "!rest", []string{"<bad>", eof}, func() *rig {
		r := newRig(t, codec.Decoder(2, func(c *core.Context, _ *codec.Input) error {
			c.Remove()
			return errors.New("bad")
		}))
		r.Hold()
		return r
	})
}

func TestStackedDecodersLeaveInEitherOrder(t *testing.T) {
	for _, outerFirst := range []bool{true, false} {
		for _, paused := range []bool{true, false} {
			r, inner := newRig(t, codec.FixedLengthDecoder(6)), codec.LineDecoder(9)
			require.NoError(t, r.decoder.AddAfter(inner))
			first, second := r.decoder, r.Pipeline().Context(inner)
			if !outerFirst {
				first, second = second, first
			}
			if r.resume = func() {}; paused {
				r.on["a"] = r.pause
			}
			r.on["b"] = func(c *core.Context) {
				first.Remove()
				second.Remove()
				require.NoError(t, c.AddBefore(codec.FixedLengthDecoder(3)))
			}
			r.FeedString("a\nb\n123456789")
			r.goOn()
			assert.Equal(t, []string{"a", "b", "123", "456", "789"}, r.seen, "outer first: %v, paused: %v", outerFirst, paused)
		}
	}
}

// keeper holds all its input, and hands it over when it leaves.
type keeper struct {
	held codec.Store
	end  error
}

func (k *keeper) OnRead(c *core.Context, msg any) {
	k.held.Append(c.Channel(), msg.(*core.Buffer).Bytes())
}
func (k *keeper) OnRemoved(c *core.Context) { k.held.HandOver(c, k.end) }

func TestAStoreHandsOverItsBytesAndThenTheirEnd(t *testing.T) {
	errCut := errors.New("cut")
	for end, want := range map[error][]string{nil: {"aa", "bb"}, io.EOF: {"aa", eof}, errCut: {"aa", "<cut>"}} {
		r := newRig(t, &keeper{end: end})
		r.Hold()
		r.FeedString("aa")
		resume := r.Pause()
		require.NoError(t, r.decoder.Replace(codec.FixedLengthDecoder(2)))
		r.FeedString("bb")
		assert.Empty(t, r.seen)
		resume()
		r.Loop().Advance(0)
		assert.Equal(t, want, r.seen)
		assert.Equal(t, end == errCut, r.Err() != nil)
	}
}
