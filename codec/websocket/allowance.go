package websocket

// This file owns the limit on frames that carry next to nothing.

import (
	"fmt"

	"github.com/gyre/gyre/core"
)

const (
	// meagreFragment is the size under which a fragment counts as carrying next to nothing.
	meagreFragment = 16
	// meagrePerSecond limits pings, pongs and meagre fragments together.
	meagrePerSecond = 5000
	// meagreSavings is how many seconds of that allowance a peer can save up, since
	// frames that were sent at a fair rate arrive together after a pause.
	meagreSavings = 10
)

// An allowance limits the rate of frames that carry next to nothing. It hands them out a
// second's worth at a time, and reads the clock only when it hands out more.
type allowance struct {
	spentUntil uint32 // when the next second's worth is due, in Unix milliseconds, which may wrap around
	left       int16  // frames left of the current second's worth
	begun      bool
}

// spend counts one frame, and fails if the peer has used up its allowance.
func (a *allowance) spend(c *core.Context) error {
	a.left--
	if a.left >= 0 {
		return nil
	}
	const second = 1000
	now := uint32(c.Loop().Now().UnixMilli())
	saved := int32(now - a.spentUntil)
	switch {
	case !a.begun:
		saved = 0
	case saved < -second: // the clock has wrapped around, or was set back
		saved = meagreSavings * second
	case saved < 0:
		return fmt.Errorf("%w: more than %d pings, pongs and fragments under %d bytes in a second", ErrFlood, meagrePerSecond, meagreFragment)
	}
	*a = allowance{spentUntil: now - uint32(min(saved, meagreSavings*second)) + second, left: meagrePerSecond - 1, begun: true}
	return nil
}
