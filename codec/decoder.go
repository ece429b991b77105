// This file owns the decoder: when its function is called, and how its input ends.

package codec

import (
	"errors"
	"fmt"
	"math"

	"github.com/gyre/gyre/core"
)

// A DecodeFunc decodes at most one frame. It consumes the frame from in, and
// then passes it on with [core.Context.FireBytes] or [core.Context.FireRead]. If
// the frame is not all there it returns nil, and is called again when there is
// more. It runs on the channel's loop, and never with empty input unless it has
// asked for that with [Input.CallAtEOF].
//
// It should wait for bytes with [Input.Need] and look for them with
// [Input.Index], which keep the time linear however slowly a frame arrives. If it
// consumes the start of a frame it must Need the rest, or an EOF there would pass
// for a clean one.
//
// An error that it returns ends the input: later handlers get the error and then
// EOF, and whatever else arrives is dropped. To refuse one frame and go on,
// consume or skip the frame and call [core.Context.FireError].
type DecodeFunc func(c *core.Context, in *Input) error

// Decoder returns a decoder that calls decode for each frame. It keeps the
// promises that the package's documentation lists. A frame may take up maxFrame
// bytes of the stream, header and ending included; a longer one ends the input
// with [ErrFrameTooLong].
func Decoder(maxFrame int, decode DecodeFunc) core.Handler {
	switch {
	case maxFrame < 1:
		return errNotPositive("Decoder", "maximum frame size", maxFrame)
	case decode == nil:
		return errors.New("codec: Decoder: the decode function is nil")
	}
	return newDecoder(maxFrame, 0, decode)
}

// newDecoder lets decode see up to maxFrame bytes at once, plus the framing bytes
// of a header or delimiter that do not count towards the limit.
func newDecoder(maxFrame, framing int, decode DecodeFunc) *decoder {
	return &decoder{decode: decode, in: Input{max: min(maxFrame, math.MaxInt-1-framing) + framing}}
}

type inputStage uint8

const (
	inputOpen   inputStage = iota
	inputEnding            // EOF waits behind the frames
	inputSpent             // EOF is all that is left to pass on
	inputEnded             // EOF has been passed on
)

type decoder struct {
	decode DecodeFunc
	// cutWhole, unless nil, is a fast path for a valid frame that lies whole at the
	// start of p. It returns where the message starts and ends, and where the next
	// frame begins. For any other input next is zero, and decode is called instead.
	cutWhole func(p []byte) (start, end, next int)
	owner    Owner
	in       Input
	held     Store
	stage    inputStage
	busy     bool // run is on the stack
	removed  bool
}

func (d *decoder) OnAdded(c *core.Context) { d.owner.Claim(c, "a decoder") }

func (d *decoder) OnRead(c *core.Context, msg any) {
	read, ok := msg.(*core.Buffer)
	switch {
	case !ok:
		c.FireRead(msg)
	case d.stage != inputOpen:
	default:
		d.run(c, read.Bytes())
	}
}

func (d *decoder) OnEOF(c *core.Context) {
	d.stage = max(d.stage, inputEnding)
	d.run(c, nil)
}

func (d *decoder) OnResume(c *core.Context) { d.run(c, nil) }

func (d *decoder) OnRemoved(c *core.Context) {
	if d.owner.Context() == c {
		d.removed = true
		d.run(c, nil)
	}
}

// run decodes the held bytes and then read, until the channel pauses or more input
// is needed, and holds the rest. If a later handler removes the decoder meanwhile,
// the nested call does nothing, and this one hands the rest over after that frame.
func (d *decoder) run(c *core.Context, read []byte) {
	if d.busy {
		return
	}
	d.busy = true
	ch := c.Channel()
	u := unread{ch: ch, in: &d.in, held: &d.held, lent: read}
	for more := true; more && !d.removed && !ch.Paused(); {
		more = d.emitWhole(c, &u) || d.step(c, &u)
	}
	if d.stage >= inputSpent {
		u.drop()
	}
	u.keep()
	if d.removed {
		d.held.handOver(c, remainder{skip: d.in.skip, stage: d.stage})
	}
	d.busy = false
}

// emitWhole emits the frames that cutWhole finds, and reports whether there were any.
func (d *decoder) emitWhole(c *core.Context, u *unread) bool {
	if d.cutWhole == nil || d.held.Len() > 0 || d.in.need > 0 || d.in.skip > 0 || d.stage != inputOpen {
		return false
	}
	consumed := 0
	for ch := c.Channel(); consumed < len(u.lent) && !d.removed && !ch.Paused(); {
		rest := u.lent[consumed:]
		start, end, next := d.cutWhole(rest[:min(len(rest), d.in.max)])
		if next == 0 {
			break
		}
		consumed += next
		c.FireBytes(rest[start:end])
	}
	d.in.position += int64(consumed)
	u.lent = u.lent[consumed:]
	return consumed > 0
}

// step emits at most one frame, error or EOF, and reports whether to go on.
func (d *decoder) step(c *core.Context, u *unread) bool {
	in, front := &d.in, u.front()
	switch {
	case d.stage >= inputSpent:
		if d.stage == inputSpent {
			d.stage = inputEnded
			c.FireEOF()
		}
		return false
	case len(front) > 0 && in.skip > 0:
		n := min(in.skip, int64(len(front)))
		in.skip -= n
		in.position += n
		u.consume(int(n))
	case len(front) >= max(in.need, 1):
		d.call(c, u, false)
	case u.extend():
	case d.stage == inputOpen:
		return false
	case len(front) > 0:
		d.call(c, u, true)
	case in.need > 0 || in.skip > 0:
		d.fail(c, ErrTruncated)
	case in.callAtEOF:
		d.stage = inputSpent
		d.call(c, u, true)
	default:
		d.stage = inputSpent
	}
	return true
}

// call shows the front of the unread bytes to the decode function.
func (d *decoder) call(c *core.Context, u *unread, atEOF bool) {
	in, front := &d.in, u.front()
	start, limit, shown := in.position, in.max, min(len(front), in.max)
	in.data, in.need, in.atEOF = front[:shown:len(front)], 0, atEOF
	err := d.decode(c, in)
	in.data = nil
	consumed := int(in.position - start)
	u.consume(consumed)
	// A function that consumed nothing needs more input, unless it changed its
	// maximum and so may now see more of what has arrived.
	stuck := consumed == 0 && shown > 0 && in.max == limit
	if stuck {
		in.need = max(in.need, shown+1)
	}
	switch {
	case err != nil:
		d.fail(c, err)
	case d.removed:
	case in.need > in.max:
		d.fail(c, errOverLimit(in.max))
	case stuck && atEOF:
		d.fail(c, fmt.Errorf("%w after %d bytes of it", ErrTruncated, shown))
	}
}

// fail ends the input, since there is no telling where the next frame starts.
func (d *decoder) fail(c *core.Context, err error) {
	d.stage = inputSpent
	c.FireError(err)
}
