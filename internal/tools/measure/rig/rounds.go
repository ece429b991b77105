package rig

import (
	"iter"
	"slices"
)

// Alternate yields the round and the index of each turn that n contenders take.
// Every other round runs backwards, so that a drift favours none of them.
func Alternate(rounds, n int) iter.Seq2[int, int] {
	return func(yield func(round, index int) bool) {
		for round := range rounds {
			for i := range n {
				if round%2 == 1 {
					i = n - 1 - i
				}
				if !yield(round, i) {
					return
				}
			}
		}
	}
}

// Spread is a median and the quartiles around it.
type Spread struct{ Low, Median, High float64 }

// SpreadOf summarises values. It is zero if there are none.
func SpreadOf(values []float64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	sorted := slices.Sorted(slices.Values(values))
	at := func(q float64) float64 {
		position := q * float64(len(sorted)-1)
		below := int(position)
		above := min(below+1, len(sorted)-1)
		return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
	}
	return Spread{at(0.25), at(0.5), at(0.75)}
}

// Ratio summarises a[i]/b[i] over the rounds that both have.
func Ratio(a, b []float64) Spread {
	ratios := make([]float64, min(len(a), len(b)))
	for i := range ratios {
		ratios[i] = a[i] / b[i]
	}
	return SpreadOf(ratios)
}

// Each returns one figure of each sample.
func Each(samples []Sample, figure func(Sample) float64) []float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	return values
}
