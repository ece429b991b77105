// Package micro holds the work that the benchmarks run inside a server process.
package micro

import (
	"slices"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
)

const (
	// Handoff times tasks given to an idle loop by a goroutine that waits for each.
	Handoff child.Op[Handoffs, Quantiles] = "handoff"
	// Timers schedules that many timers, cancels them all, and returns how long it took.
	Timers child.Op[int, time.Duration] = "timers"
	// Rebuild rebuilds every loop's selector, or returns false if the transport has none to rebuild.
	Rebuild child.Op[child.None, bool] = "rebuild"
)

// Handoffs says how many tasks to give, and how long to sleep before each.
type Handoffs struct {
	Count int
	Pause time.Duration
}

// Quantiles summarise the times of handoffs.
type Quantiles struct{ P50, P99 time.Duration }

// Time measures the handoffs. bind returns the function that gives task to the loop.
func (h Handoffs) Time(bind func(task func()) (give func() error)) (Quantiles, error) {
	done := make(chan struct{}, 1)
	give := bind(func() { done <- struct{}{} })
	times := make([]time.Duration, h.Count)
	for i := range times {
		time.Sleep(h.Pause)
		start := time.Now()
		if err := give(); err != nil {
			return Quantiles{}, err
		}
		<-done
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return Quantiles{P50: times[h.Count/2], P99: times[h.Count*99/100]}, nil
}

// Delay returns the delay of the ith timer: far off, and in no order.
func Delay(i int) time.Duration {
	return time.Hour + time.Duration(uint32(i)*2654435761)*16
}
