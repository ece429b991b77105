package rig

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAlternateReversesEveryOtherRound(t *testing.T) {
	var order []int
	for round, i := range Alternate(3, 3) {
		order = append(order, 10*round+i)
	}
	assert.Equal(t, []int{0, 1, 2, 12, 11, 10, 20, 21, 22}, order)
}

func TestRatioCancelsWhatARoundSharesAndIgnoresAnOutlier(t *testing.T) {
	assert.Equal(t, Spread{2, 2, 2}, Ratio([]float64{2, 200, 20, 8, 1}, []float64{1, 100, 10, 4, 50}))
}

func TestSpreadInterpolates(t *testing.T) {
	assert.Equal(t, Spread{1.75, 2.5, 3.25}, SpreadOf([]float64{4, 1, 3, 2}))
	assert.Equal(t, Spread{7, 7, 7}, SpreadOf([]float64{7}))
}
