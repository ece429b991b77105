package oio

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// longAgo is a deadline that ends a blocked call at once.
var longAgo = time.Unix(1, 0)

// A call is a blocking operation, which is made again and again while it is
// wanted.
type call struct {
	// block makes the call, and returns false if a deadline ended it.
	block func() bool
	// setDeadline is nil if the call cannot be interrupted without loss.
	setDeadline func(time.Time) error
	// probe, unless nil, is block without the sleep.
	probe func() bool
	// report acts on the outcome, on the loop.
	report func()

	wanted      bool
	away        bool // on a goroutine of its own, or not yet back from it
	completed   bool // what block returned while the call was away
	hasDeadline bool
	errand      func() // kept, so that sending the call away allocates nothing
}

// A sleeper lets one goroutine wait on blocking calls, a timeout and wakes. The loop
// makes one call itself, and a wake interrupts that call with a deadline. Any further
// call is "sent away": it runs on a goroutine of its own, and comes back when it ends.
// Only wake is called off the loop.
type sleeper struct {
	timeout time.Duration // that of the current wait
	timer   *time.Timer
	alarm   alarm
	errands sync.WaitGroup
	wanted  []*call
	done    []*call
	// These are the memory of wanted and done while each has one call, which saves cache misses.
	firstWanted, firstDone [1]*call

	mu       sync.Mutex
	woken    atomic.Bool   // set under mu
	own      *call         // the call that the loop is in
	bell     chan struct{} // what the loop sleeps on when it has no call to make
	idle     bool          // the loop is sleeping on bell
	returned []*call
}

// want starts or stops making a call. One that is away still comes back.
func (s *sleeper) want(c *call, on bool) {
	switch {
	case on == c.wanted:
	case on && s.wanted == nil:
		s.wanted, s.done = append(s.firstWanted[:0], c), s.firstDone[:0]
	case on:
		s.wanted = append(s.wanted, c)
	default:
		at := slices.Index(s.wanted, c)
		s.wanted = slices.Delete(s.wanted, at, at+1)
	}
	c.wanted = on
}

// wait returns the calls that have completed. Timeouts are those of
// [core.Poller].
func (s *sleeper) wait(timeout time.Duration) []*call {
	s.begin(timeout)
	return s.end(s.sleep())
}

// begin is the first step of a wait. From here on a wake ends the sleep.
func (s *sleeper) begin(timeout time.Duration) {
	clear(s.done)
	s.done = s.done[:0]

	s.mu.Lock()
	if s.woken.Load() || len(s.returned) > 0 {
		timeout = 0
	}
	sleeps := timeout != 0
	own := s.choose(sleeps)
	if own != nil {
		own.limit(timeout)
	} else if sleeps && s.bell == nil {
		s.bell = make(chan struct{}, 1)
	}
	s.own, s.idle, s.timeout = own, sleeps && own == nil, timeout
	s.mu.Unlock()

	if timeout > 0 {
		s.alarm.set(s, timeout)
	}
}

// sleep is the second step of a wait. It reports whether the loop's own call has completed.
func (s *sleeper) sleep() (completed bool) {
	switch {
	case s.own != nil:
		return s.own.block()
	case s.idle:
		s.awaitBell(s.timeout)
	default:
		s.probeAll()
	}
	return false
}

// choose returns the call for the loop to sleep in, and sends away those that
// it can neither make nor probe.
func (s *sleeper) choose(sleeps bool) (own *call) {
	for _, c := range s.wanted {
		switch {
		case c.away || !sleeps && c.probe != nil:
		case sleeps && own == nil && c.setDeadline != nil:
			own = c
		default:
			s.sendAway(c)
		}
	}
	return own
}

func (s *sleeper) probeAll() {
	for _, c := range s.wanted {
		if !c.away && c.probe() {
			s.done = append(s.done, c)
		}
	}
}

// limit gives the call a timeout. A deadline fails only on a closed socket,
// which the call then reports.
func (c *call) limit(timeout time.Duration) {
	if timeout > 0 {
		_ = c.setDeadline(time.Now().Add(timeout))
	} else if c.hasDeadline {
		_ = c.setDeadline(time.Time{})
	}
	c.hasDeadline = timeout > 0
}

func (s *sleeper) sendAway(c *call) {
	if c.errand == nil {
		c.errand = func() {
			defer s.errands.Done()
			c.completed = c.block()
			s.mu.Lock()
			defer s.mu.Unlock()
			s.returned = append(s.returned, c)
			s.wakeLocked()
		}
	}
	c.away = true
	c.limit(0)
	s.errands.Add(1)
	go c.errand()
}

func (s *sleeper) awaitBell(timeout time.Duration) {
	if timeout < 0 {
		<-s.bell
		return
	}
	if s.timer == nil {
		s.timer = time.NewTimer(timeout)
	} else {
		s.timer.Reset(timeout)
	}
	select {
	case <-s.bell:
		s.timer.Stop()
	case <-s.timer.C:
	}
}

// end is the last step of a wait, and takes in the calls that have come back.
func (s *sleeper) end(ownCompleted bool) []*call {
	if ownCompleted {
		s.done = append(s.done, s.own)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle && len(s.bell) > 0 { // The bell rang just as the timer fired.
		<-s.bell
	}
	s.own, s.idle = nil, false
	s.forgetWake()
	if len(s.returned) == 0 {
		return s.done
	}
	for _, c := range s.returned {
		c.away = false
	}
	s.returned = slices.DeleteFunc(s.returned, func(c *call) bool { return !c.completed })
	// The returned calls go first, so that a write is reported before the answer to it.
	s.done = slices.Insert(s.done, 0, s.returned...)
	clear(s.returned)
	s.returned = s.returned[:0]
	return s.done
}

// forgetWake is for a loop that is between two waits, and has yet to look for its work.
func (s *sleeper) forgetWake() {
	if s.woken.Load() {
		s.woken.Store(false)
	}
}

// recall makes a call that is away come back, whether or not it has completed.
func (c *call) recall() {
	if c.away {
		c.hasDeadline = true
		_ = c.setDeadline(longAgo)
	}
}

// wake ends the current wait, or else the next.
func (s *sleeper) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeLocked()
}

func (s *sleeper) wakeLocked() {
	switch {
	case s.woken.Load():
	case s.own != nil:
		s.own.hasDeadline = true
		_ = s.own.setDeadline(longAgo)
	case s.idle:
		s.bell <- struct{}{}
	}
	s.woken.Store(true)
}

// release waits for the calls that are away, which closing their sockets ends.
func (s *sleeper) release() { s.errands.Wait() }
