package handler

// This file owns the queue of offloaded jobs, and decides when to wake an executor.

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/linkedlist"
)

// summonPatience is how long jobs wait for an executor that was summoned, before
// another one is. The first may be busy with a task that is not the pool's.
const summonPatience = 5 * time.Millisecond

// A job is a place in the pool's queue. It may be submitted again once it has finished.
type job struct {
	task  task
	place linkedlist.Node[*job] // guarded by the pool's mutex
}

type task interface {
	// run is called on an executor.
	run() error
	// finish follows run, or a refusal, on any goroutine.
	finish(error)
}

// A pool runs jobs on executors, first come first served.
//
// Waking an executor costs more than short work does. So executors are summoned one at a
// time, and each summons the next as it takes a job that has others behind it. One
// executor then gets through a burst of short jobs, and jobs that block soon have one each.
type pool struct {
	mu        sync.Mutex
	waiting   linkedlist.List[*job]
	free      []*executor
	summoned  int         // executors that are on their way to take a job
	reminder  *time.Timer // summons another after summonPatience
	reminding bool
}

// An executor keeps its functions, so that running a job allocates nothing.
type executor struct {
	pool     *pool
	loop     core.EventLoop
	job      *job
	takeJob  func()
	finished func(error)
}

func (p *pool) add(loop core.EventLoop) {
	e := &executor{pool: p, loop: loop}
	e.takeJob, e.finished = e.runJob, e.finishJob
	p.free = append(p.free, e)
}

func (p *pool) submit(j *job) {
	p.mu.Lock()
	j.place.Value = j
	p.waiting.PushBack(&j.place)
	needed := p.neededLocked()
	p.mu.Unlock()
	needed.summon()
}

// withdraw drops a job unless an executor has taken it, and reports whether it did.
func (p *pool) withdraw(j *job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting.Remove(&j.place)
}

// popLocked removes the job that has waited longest, or returns nil if none waits.
func (p *pool) popLocked() *job {
	first := p.waiting.First()
	if first == nil {
		return nil
	}
	p.waiting.Remove(first)
	return first.Value
}

// neededLocked returns an executor for the caller to summon, or nil.
func (p *pool) neededLocked() (e *executor) {
	if p.summoned == 0 {
		e = p.spareLocked()
	}
	if p.waiting.Len() > p.summoned && len(p.free) > 0 && !p.reminding {
		p.reminding = true
		if p.reminder == nil {
			p.reminder = time.AfterFunc(summonPatience, p.remind)
		} else {
			p.reminder.Reset(summonPatience)
		}
	}
	return e
}

// spareLocked takes the executor that was busy last, if there is a job for it.
func (p *pool) spareLocked() *executor {
	last := len(p.free) - 1
	if last < 0 || p.waiting.Len() <= p.summoned {
		return nil
	}
	e := p.free[last]
	p.free = p.free[:last]
	p.summoned++
	return e
}

func (p *pool) remind() {
	p.mu.Lock()
	p.reminding = false
	spare := p.spareLocked()
	p.neededLocked() // only sets the reminder again, as an executor is on its way if one is needed
	p.mu.Unlock()
	spare.summon()
}

// take gives an executor that was summoned the first job, or frees it and returns nil.
// It also returns another executor for the caller to summon, or nil.
func (p *pool) take(e *executor) (j *job, needed *executor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.summoned--
	j = p.popLocked()
	if j == nil {
		p.free = append(p.free, e)
		return nil, nil
	}
	return j, p.neededLocked()
}

// keepOn reports whether an executor that is done with a job is to be summoned again, and frees it if not.
func (p *pool) keepOn(e *executor) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting.Len() == 0 {
		p.free = append(p.free, e)
		return false
	}
	p.summoned++
	return true
}

// summon makes a task of each job, so that an executor's own timers and its shutdown
// get their turn. A refusal fails the job that the executor would have taken.
func (e *executor) summon() {
	for e != nil {
		err := e.loop.Execute(e.takeJob)
		if err == nil {
			return
		}
		var refused *job
		refused, e = e.pool.refuse(e)
		if refused != nil {
			refused.task.finish(fmt.Errorf("gyre: an executor refused offloaded work: %w", err))
		}
	}
}

// refuse is take for an executor that will not come. Others are tried before it from now on.
func (p *pool) refuse(e *executor) (j *job, needed *executor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.summoned--
	p.free = slices.Insert(p.free, 0, e)
	j = p.popLocked()
	return j, p.neededLocked()
}

func (e *executor) runJob() {
	j, needed := e.pool.take(e)
	needed.summon()
	if j != nil {
		e.job = j
		guard(j.task.run, e.finished)
	}
}

func (e *executor) finishJob(err error) {
	j := e.job
	e.job = nil
	again := e.pool.keepOn(e)
	j.task.finish(err)
	if again {
		e.summon()
	}
}
