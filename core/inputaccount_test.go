package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// watchedClock calls a function whenever the time is read.
type watchedClock struct {
	now  time.Duration
	read func()
}

func (c *watchedClock) Elapsed() time.Duration {
	c.read()
	return c.now
}

// Another loop may search for a victim in the middle of CountInput. Reading the clock
// is the slowest step of that call, so the test looks at that moment.
func TestAChannelThatBeginsToHoldInputNeverLooksLongStalled(t *testing.T) {
	group, clock := &Group{config: groupConfig{inputBudget: 1 << 20}}, &watchedClock{}
	group.setUpBudgets()
	ch := &Channel{loop: &Loop{group: group, clock: clock}}
	clock.read = func() {
		if since, holds := inputStanding(ch); holds > 0 {
			assert.EqualValues(t, clock.now.Milliseconds(), since)
		}
	}
	for range 2 {
		clock.now += time.Hour
		ch.CountInput(100)
		assert.EqualValues(t, 1, group.input.holders.Load())
		clock.read()
		ch.CountInput(-100)
		assert.Zero(t, group.input.holders.Load())
	}
}
