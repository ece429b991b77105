package load

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// A pacer decides when one engine's requests are due in a turn, and times them.
// Its times count from the start of the turn. It is not safe for concurrent use.
type pacer struct {
	start    time.Time
	length   time.Duration
	gap      float64 // nanoseconds between requests of a fixed rate, or 0
	phase    float64 // keeps several engines from sending in the same instant
	fewest   int64   // requests in a closed loop: one for each connection, however short the turn
	taken    int64
	answered int64
	latency  *hdrhistogram.Histogram
}

func newPacer(start time.Time, t Turn, index, engines int, l lane) *pacer {
	p := &pacer{start: start, length: t.Length, fewest: int64(l.busy), latency: l.latency}
	if t.Rate > 0 {
		step := float64(time.Second) / t.Rate
		p.gap, p.phase = step*float64(engines), step*float64(index)
	}
	return p
}

func (p *pacer) now() time.Duration { return time.Since(p.start) }

// next returns when the next request is due, or false if the turn has no more.
// A fixed rate keeps its timetable however late the server is, and the backlog
// has the turn's length again in which to clear.
func (p *pacer) next(now time.Duration) (due time.Duration, ok bool) {
	if p.gap == 0 {
		return now, now < p.length || p.taken < p.fewest
	}
	due = p.scheduled()
	return due, due < p.length && now < 2*p.length
}

func (p *pacer) scheduled() time.Duration {
	return time.Duration(min(p.phase+float64(p.taken)*p.gap, float64(p.length)))
}

// take marks the request that next returned as sent.
func (p *pacer) take() { p.taken++ }

func (p *pacer) answer(due, now time.Duration) {
	p.answered++
	p.record(now - due)
}

// abandon counts the requests of a fixed rate that were never sent, and records
// how long each had waited: to leave them out would hide the stall.
func (p *pacer) abandon() (missed int64) {
	for now := p.now(); p.gap > 0 && p.scheduled() < p.length; p.take() {
		p.record(now - p.scheduled())
		missed++
	}
	return missed
}

func (p *pacer) record(d time.Duration) {
	_ = p.latency.RecordValue(int64(min(max(d, 1), maxLatency))) // fails only out of range
}
