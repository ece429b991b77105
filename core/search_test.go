package core

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABudgetSearchesAgainOnlyForANewHolder(t *testing.T) {
	g, searches := &Group{}, 0
	l := &Loop{group: g}
	l.roster.channels, g.living = []*Channel{{loop: l}}, map[*Loop]struct{}{l: {}}
	b := &g.output
	b.setUp(g, 1, func(*Channel) (instant, int64) { searches++; return 0, 0 }, nil)
	b.charge(100) // as by writes that wait for a blocked loop
	b.noteHolder(true)
	for range 10 {
		assert.False(t, b.enforce())
	}
	assert.Equal(t, 1, searches)
	b.noteHolder(true)
	b.enforce()
	assert.Equal(t, 2, searches)
}
