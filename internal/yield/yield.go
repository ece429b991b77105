// Package yield decides when an event loop lets other goroutines have its
// processor. docs/scheduling.md explains the policy.
//
// A loop sleeps in the kernel and not in Go's scheduler, so the goroutines on its
// processor run only when it yields. But [runtime.Gosched] puts the loop behind every
// goroutine that computes, for a whole time slice of each. So the loop times its
// yields, and after a long one it takes a time slice of its own. During that slice it
// yields only to its own processor's queue, which holds the goroutines that it woke.
//
// # The policy
//
//	The loop           Usually                   During its slice        After its slice
//	before it sleeps   yields to all, unless     yields locally, and     waits for its turn
//	                   it is alone               sleeps 1 ms at most
//	while it is busy   yields to all each 1 ms   yields locally          waits for its turn
//	given a task       wakes                     wakes                   wakes early to run it
//
// To wait for its turn is to yield to all in a way that a task can interrupt. The loop then
// runs on the sender's processor for a millisecond at most, and keeps its place in the queue.
//
// A loop is alone once it has run no task for a second, and then yields at most once a
// millisecond. If a handler does wake a goroutine just as a burst ends, and no processor
// is idle, that goroutine waits for the runtime: 20 ms at most.
//
// A slice ends early once the loop has slept through half of it. So under light load the
// other goroutines lose about a millisecond for each turn of the loop.
//
// If the loop finds new tasks after a yield, goroutines are answering its input. While that
// lasts it yields after each batch of I/O, and may write the answers without polling first,
// but never in two turns running.
//
// The tests count turns instead of measuring time. Most run the policy against a model of the
// scheduler, and others check that the runtime still orders its queues as the policy expects.
package yield

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// interval is how long a loop may go without yielding. Left to the runtime it would be 10 ms.
	interval = time.Millisecond
	// A wait longer than longWait suggests that some goroutine has used a whole time slice.
	longWait = 8 * time.Millisecond
	// maxSlice is the most that the runtime lets a goroutine have at a time.
	maxSlice = 20 * time.Millisecond
	// maxUnanswered is how many local yields in a row may bring the loop no task before it
	// makes them rarely. They are not free: the scheduler gives one switch in 61 to its
	// global queue, where the goroutines that compute are waiting.
	maxUnanswered = 4
	// maxTrust is how many yields in a row may bring the loop no task before it stops
	// expecting answers from goroutines.
	maxTrust = 4
	// rareInterval is the time between local yields once they have stopped bringing tasks.
	// It is short enough that the runtime sees no reason to preempt the loop.
	rareInterval = 5 * time.Millisecond
	// calmTime is how long a loop must have gone without a task before it
	// sleeps without yielding.
	calmTime = time.Second

	// NoLimit is the limit of a sleep that may last as long as the loop likes.
	NoLimit time.Duration = -1
)

// A Loop is what a [Policy] asks of its event loop.
type Loop interface {
	// Elapsed reads the loop's clock.
	Elapsed() time.Duration
	// HasTasks reports whether a goroutine has given the loop something to do.
	HasTasks() bool
}

// loopTime is how long the busy loops of this process have held processors. A loop leaves
// that out of the time that it waited. Otherwise loops that share a processor would take
// each other for goroutines that compute, and all keep taking long slices.
var loopTime atomic.Int64

// A Policy belongs to one loop's goroutine, except for [Policy.Invite]. A nil Policy
// never yields, which suits a loop that sleeps in Go's scheduler.
type Policy struct {
	loop      Loop
	scheduler scheduler
	line      line

	mark      time.Duration // when the last turn or yield ended
	sleeping  bool          // whether the loop has gone to sleep since mark
	unyielded time.Duration // how long the loop has held the processor since its last yield of any kind
	held      time.Duration // how long it has held the processor since it last yielded to all
	slept     time.Duration // the part of held that it spent asleep
	yieldedAt time.Duration // when it last yielded to all
	stirredAt time.Duration // when it last ran a task
	slice     time.Duration // the most that held may reach, or 0 if no goroutine seems to be computing

	trust      int           // counts down from maxTrust with each yield to all that brings no task
	unanswered int           // local yields in a row that brought no task
	urgent     uint64        // the value of the package's urgent at the last yield
	inLine     bool          // whether the loop is still waiting for its turn, and runs only because Invite woke it
	waitedFrom time.Duration // when that wait began
	loopTime   int64         // the value of the package's loopTime at waitedFrom

	_ [64]byte // This keeps the next loop's policy off the cache lines that each turn writes.
}

// New returns the policy of a loop that sleeps in the kernel.
func New(loop Loop) *Policy {
	p := &Policy{loop: loop}
	p.line.init()
	p.scheduler = &p.line
	return p
}

// Invite is called, by any goroutine, after a task has been queued for the loop. If the
// loop is waiting for its turn, it wakes early, and runs the task on the caller's processor
// once the caller blocks or yields.
func (p *Policy) Invite() {
	if p != nil && p.line.waiting.Load() {
		p.line.invite()
	}
}

// AfterTurn follows each turn, and yields if the loop has been busy for long.
func (p *Policy) AfterTurn(start, end time.Duration) {
	if p == nil {
		return
	}
	p.account(start, end)
	switch {
	case p.unyielded <= interval:
	case !p.inSlice():
		p.yieldToAll()
	case p.wokeGoroutines() || p.unyielded > rareInterval:
		p.yieldLocally()
	}
}

// BeforeSleep runs the goroutines that the turn made ready, which would otherwise be
// stranded behind a thread that sleeps in the kernel. They often answer with a task,
// which then needs no wakeup. It returns the longest that the loop may sleep.
func (p *Policy) BeforeSleep(ranTasks bool) (limit time.Duration) {
	if p == nil {
		return NoLimit
	}
	p.sleeping = true
	if ranTasks {
		p.stirredAt = p.mark
	}
	switch {
	case p.isAlone():
		return NoLimit
	case p.inSlice():
		if p.wokeGoroutines() {
			p.yieldLocally()
		}
		return interval
	case p.inLine && ranTasks: // The tasks may have caused I/O, so the loop polls before it waits in line again.
		return 0
	}
	p.yieldToAll()
	// For fairness the scheduler sometimes picks this loop again at once, before the
	// goroutines that it woke. So the loop yields once more if it expected an answer and
	// has none.
	if (ranTasks || p.trust > 0) && p.slice == 0 && !p.loop.HasTasks() {
		p.yieldToAll()
	}
	if p.inLine { // The loop was woken early, and must not sleep in the kernel on a processor that others wait for.
		return 0
	}
	return NoLimit
}

// BeforeHostSleep is BeforeSleep for a loop that another library runs, such as gnet's. Such
// a loop yields by itself whenever it has nothing to do, and would lose its slice that way.
// BeforeHostSleep reports whether it must be kept polling instead.
func (p *Policy) BeforeHostSleep(ranTasks bool) (keepPolling bool) {
	if p == nil {
		return false
	}
	p.sleeping = true
	if hardlyWorked := p.held >= interval && p.slept > p.held*9/10; p.slice == 0 || hardlyWorked {
		p.held, p.slept = 0, 0
		return false
	}
	p.BeforeSleep(ranTasks)
	return p.slice != 0
}

// ExpectsAnswers reports whether yields have lately brought the loop tasks. It should then
// yield after each batch of I/O, so that goroutines answer while the batch is still in the cache.
func (p *Policy) ExpectsAnswers() bool { return p != nil && p.trust > 0 && p.slice == 0 }

// Finish is the loop's last call. It waits for the goroutine that keeps the loop's place, if there is one.
func (p *Policy) Finish() {
	for p != nil && p.inLine {
		p.inLine = !p.scheduler.waitInLine()
	}
}

// WhileSpinning comes between the polls of a loop that never sleeps.
func (p *Policy) WhileSpinning() {
	if p == nil {
		runtime.Gosched() // A loop without a policy must also yield while it spins.
		return
	}
	now := p.loop.Elapsed()
	p.account(now, now)
	p.BeforeSleep(false)
}

// account adds a turn, and the wait before it, to the time for which the loop has held its processor.
func (p *Policy) account(start, end time.Duration) {
	wait := max(start-p.mark, 0)
	switch {
	case p.sleeping && p.slice == 0: // The other goroutines had their turn just before this sleep.
		wait = 0
	case wait > longWait: // The runtime has given the processor to others meanwhile.
		p.unyielded, p.held, p.slept, wait = 0, 0, 0, 0
	case p.sleeping:
		p.slept += wait
	}
	used := wait + end - max(start, p.mark)
	p.unyielded += used
	p.held += used
	p.mark, p.sleeping = end, false
}

// inSlice reports whether the loop has a time slice of its own. It gives up one
// that it mostly sleeps through, since a sleeping loop keeps its processor idle.
func (p *Policy) inSlice() bool {
	return !p.inLine && p.held < p.slice && 2*p.slept < p.held+interval
}

// isAlone guesses that the loop's handlers wake no goroutines, so that a yield would only
// take the scheduler's lock and perhaps wake a thread. A loop that is alone still yields
// once an interval, and so before every sleep if its input is sparser than that.
func (p *Policy) isAlone() bool {
	return p.mark-p.yieldedAt < interval && p.mark-p.stirredAt > calmTime &&
		p.trust == 0 && p.slice == 0 && p.urgent == urgent.Load()
}

// wokeGoroutines guesses whether a local yield would find anything to run.
func (p *Policy) wokeGoroutines() bool {
	return p.unanswered < maxUnanswered || p.urgent != urgent.Load()
}

// yieldToAll waits for the loop's turn, and sizes its next slice by how long that took.
func (p *Policy) yieldToAll() {
	if p.held >= interval {
		loopTime.Add(int64(p.held))
	}
	if !p.inLine {
		p.waitedFrom, p.loopTime = p.mark, loopTime.Load()
	}
	p.urgent = urgent.Load()
	if p.slice == 0 {
		idle := !p.loop.HasTasks()
		p.scheduler.yieldToAll()
		if idle && p.loop.HasTasks() {
			p.trust = maxTrust
		} else if idle {
			p.trust = max(p.trust-1, 0)
		}
	} else {
		p.inLine = !p.scheduler.waitInLine()
	}
	p.mark = p.loop.Elapsed()
	p.yieldedAt = p.mark
	p.unyielded, p.held, p.slept, p.unanswered = 0, 0, 0, 0
	if p.inLine {
		return
	}
	p.slice = 0
	if waited := p.mark - p.waitedFrom; waited > longWait {
		waited -= time.Duration(loopTime.Load()-p.loopTime) / time.Duration(p.scheduler.processors())
		p.earn(waited)
	}
}

func (p *Policy) yieldLocally() {
	from := p.mark
	p.urgent = urgent.Load()
	p.scheduler.yieldLocally()
	p.mark, p.unyielded = p.loop.Elapsed(), 0
	p.unanswered++
	if p.loop.HasTasks() {
		p.unanswered = 0
	}
	p.earn(p.mark - from)
}

// earn lengthens the slice by two thirds of a long wait, so that others keep three fifths of the processor.
func (p *Policy) earn(waited time.Duration) {
	if waited > longWait {
		p.slice = min(p.slice+waited*2/3, p.held+maxSlice)
	}
}
