package yield

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
)

const us = time.Microsecond

// A model is one processor of Go's scheduler, in virtual time.
type model struct {
	*Policy
	now       time.Duration
	busy      int // goroutines that compute
	loops     int // other loops, which each hold the processor for loopSlice
	loopSlice time.Duration
	answers   bool // whether a local yield brings a task
	invites   int  // how many invitations are still to come

	toAll, locally int
	computed       time.Duration
}

func newModel(busy int) *model {
	m := &model{busy: busy}
	m.Policy = &Policy{loop: m, scheduler: m}
	return m
}

func (m *model) Elapsed() time.Duration { return m.now }
func (m *model) HasTasks() bool         { return m.answers }
func (m *model) processors() int        { return 1 }

func (m *model) compute(goroutines int) {
	m.now += time.Duration(goroutines) * maxSlice
	m.computed += time.Duration(goroutines) * maxSlice
}

func (m *model) yieldToAll() {
	m.toAll++
	m.compute(m.busy)
	m.now += time.Duration(m.loops) * m.loopSlice
	loopTime.Add(int64(m.loops) * int64(m.loopSlice))
}

func (m *model) waitInLine() bool {
	if m.invites > 0 {
		m.invites--
		return false
	}
	m.yieldToAll()
	return true
}

func (m *model) yieldLocally() {
	if m.locally++; m.locally%61 == 0 {
		m.compute(min(m.busy, 1))
	}
}

func (m *model) turn(work time.Duration) {
	m.now += work
	m.AfterTurn(m.now-work, m.now)
}

// serve plays requests that each take work, with a sleep before each unless gap is 0.
func (m *model) serve(requests int, work, gap time.Duration) {
	for range requests {
		for left := gap; left > 0; {
			began := m.now
			limit := m.BeforeSleep(false)
			if left -= m.now - began; left <= 0 {
				break
			}
			if limit == NoLimit || limit > left {
				limit = left
			}
			m.now += limit
			if left -= limit; left > 0 {
				m.turn(0)
			}
		}
		m.turn(work)
	}
}

func (m *model) computedShare() float64 { return float64(m.computed) / float64(m.now) }

func TestAloneALoopYieldsBeforeEachSleepAndOnceAnInterval(t *testing.T) {
	m := newModel(0)
	m.serve(1000, 10*us, 5*time.Millisecond)
	assert.Equal(t, 1000, m.toAll)

	m = newModel(0)
	m.serve(1100, 100*us, 0)
	assert.Equal(t, 100, m.toAll)
	assert.Zero(t, m.locally)
}

func TestALoopWithoutTasksYieldsOnlyOnceAnIntervalThoughItSleeps(t *testing.T) {
	m := newModel(0)
	yields := func(requests int) int {
		m.toAll = 0
		m.serve(requests, 10*us, 10*us)
		return m.toAll
	}
	const calm = int(calmTime / (20 * us))
	assert.Equal(t, calm, yields(calm), "a young loop has yet to learn what its handlers do")
	assert.InDelta(t, 20, yields(1000), 2)

	NoteUrgent()
	assert.Equal(t, 1, yields(1))

	m.BeforeSleep(true)
	assert.Equal(t, calm, yields(calm), "a task is a sign that handlers wake goroutines")
	assert.InDelta(t, 20, yields(1000), 2)
}

func TestBesideBusyGoroutinesALoopTakesItsShareAndNoMore(t *testing.T) {
	for _, busy := range []int{1, 2, 4, 16} {
		for _, answers := range []bool{false, true} {
			for _, gap := range []time.Duration{0, 20 * us} {
				m := newModel(busy)
				m.answers = answers
				m.serve(20_000, 100*us, gap)
				share := min(0.4, 1/float64(busy+1))
				if answers { // its many local yields then let them in one at a time
					assert.GreaterOrEqual(t, 1-m.computedShare(), min(share, 1.0/3)*3/4, "%d busy, gap %v", busy, gap)
					assert.GreaterOrEqual(t, m.computedShare(), 0.58, "%d busy, gap %v", busy, gap)
				} else {
					assert.InDelta(t, share, 1-m.computedShare(), 0.04, "%d busy, gap %v", busy, gap)
				}
			}
		}
	}
}

func TestALoopThatMostlySleepsLeavesTheProcessorToOthers(t *testing.T) {
	for _, gap := range []time.Duration{200 * us, time.Millisecond, 10 * time.Millisecond} {
		m := newModel(2)
		m.serve(1000, 10*us, gap)
		assert.Greater(t, m.computedShare(), 0.94, "a request every %v", gap)
	}
}

func TestSlicesEndWhenTheGoroutinesDo(t *testing.T) {
	m := newModel(2)
	m.serve(1000, 100*us, 0)
	m.busy = 0
	m.serve(300, 100*us, 0)
	m.toAll, m.locally = 0, 0
	m.serve(1100, 100*us, 0)
	assert.Equal(t, 100, m.toAll)
	assert.Zero(t, m.locally)
}

func TestLoopsDoNotTakeEachOtherForBusyGoroutines(t *testing.T) {
	m := newModel(0)
	m.loops, m.loopSlice = 8, maxSlice
	m.serve(1100, 100*us, 0)
	assert.Equal(t, 100, m.toAll)
}

func TestDuringASliceGoroutinesThatAnswerRunBeforeEachSleep(t *testing.T) {
	for answers, want := range map[bool]int{true: 50, false: maxUnanswered} {
		m := newModel(2)
		m.answers = answers
		m.BeforeSleep(false)
		for range 50 {
			assert.Equal(t, interval, m.BeforeSleep(false))
			m.turn(10 * us)
		}
		assert.Equal(t, 1, m.toAll)
		assert.Equal(t, want, m.locally)
	}
}

func TestAnInvitedLoopNeitherSleepsNorGainsASlice(t *testing.T) {
	m := newModel(2)
	m.BeforeSleep(false)
	m.invites = 3
	m.turn(maxSlice)
	assert.Zero(t, m.BeforeSleep(true), "it looks for the I/O that its tasks led to")
	assert.Equal(t, 2, m.invites)
	assert.Zero(t, m.BeforeSleep(false))
	m.turn(2 * interval)
	assert.Zero(t, m.invites)
	assert.Equal(t, 1, m.toAll)
	assert.Equal(t, NoLimit, m.BeforeSleep(false))
	assert.Equal(t, 2, m.toAll)
}

func TestALoopThatEndsLeavesNoStandIn(t *testing.T) {
	m := newModel(2)
	m.BeforeSleep(false)
	m.invites = 3
	m.turn(maxSlice)
	m.Finish()
	assert.Equal(t, 2, m.toAll)
}

func TestAHostIsKeptPollingOnlyDuringASliceThatHasWork(t *testing.T) {
	m := newModel(0)
	m.turn(2 * interval)
	assert.False(t, m.BeforeHostSleep(false))

	m = newModel(2)
	m.turn(2 * interval)
	for range 1000 {
		require.True(t, m.BeforeHostSleep(false))
		m.turn(100 * us)
	}
	polls := 0
	for ; m.BeforeHostSleep(false); polls++ {
		require.Less(t, polls, 3000, "an idle host never rests")
		m.now += 10 * us
		m.turn(0)
	}
}

func TestANilPolicyNeverYields(t *testing.T) {
	var p *Policy
	p.Invite()
	p.AfterTurn(0, time.Second)
	assert.Equal(t, NoLimit, p.BeforeSleep(true))
	assert.False(t, p.BeforeHostSleep(true))
}

// queueGlobally leaves a goroutine on the scheduler's global queue, and counts its turns.
func queueGlobally(t *testing.T) *atomic.Int64 {
	if testenv.Race {
		t.Skip("the race detector shuffles the scheduler's queues")
	}
	before := runtime.GOMAXPROCS(1)
	var turns atomic.Int64
	var stop atomic.Bool
	stopped := make(chan struct{})
	go func() {
		for ; !stop.Load(); runtime.Gosched() {
			turns.Add(1)
		}
		close(stopped)
	}()
	t.Cleanup(func() {
		stop.Store(true)
		<-stopped
		runtime.GOMAXPROCS(before)
	})
	return &turns
}

// These two tests hold the runtime to the order that the policy counts on.

func TestALocalYieldRunsWokenGoroutinesAndRarelyOthers(t *testing.T) {
	others := queueGlobally(t)
	var l line
	l.init()
	const yields = 1000
	var woken atomic.Int64
	stranded := 0
	for i := range int64(yields) {
		go woken.Add(1)
		if l.yieldLocally(); woken.Load() <= i {
			stranded++
		}
	}
	assert.Less(t, stranded, yields/100)
	assert.Less(t, others.Load(), int64(yields/10))
}

func TestAnInvitationOvertakesTheLine(t *testing.T) {
	others := queueGlobally(t)
	var l line
	l.init()
	const waits = 1000
	invite := l.invite
	for range waits {
		go invite()
		l.waitInLine()
	}
	for l.queued {
		l.waitInLine()
	}
	assert.Less(t, others.Load(), int64(waits/10))
}

// answerer is a loop whose goroutines answer during each yield to all, except when told to miss one.
type answerer struct {
	model
	misses int
}

func (a *answerer) yieldToAll() {
	a.toAll++
	a.answers = a.misses == 0
	a.misses = max(a.misses-1, 0)
}

func TestALoopYieldsAgainForAnAnswerThatItExpects(t *testing.T) {
	a := &answerer{}
	a.Policy = &Policy{loop: a, scheduler: a}
	sleep := func(misses int) (yields int) {
		a.toAll, a.answers, a.misses = 0, false, misses
		a.BeforeSleep(false)
		return a.toAll
	}
	assert.Equal(t, 1, sleep(1), "it has had no answer yet")
	assert.False(t, a.ExpectsAnswers())
	assert.Equal(t, 1, sleep(0))
	assert.True(t, a.ExpectsAnswers())
	assert.Equal(t, 2, sleep(1), "the scheduler may have handed the processor straight back")
	for range maxTrust {
		sleep(2)
	}
	assert.False(t, a.ExpectsAnswers())
	assert.Equal(t, 1, sleep(2))
}
