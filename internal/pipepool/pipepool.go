// Package pipepool keeps a group's pipes, which joined channels borrow for one read at a time.
package pipepool

import (
	"io"
	"sync"
)

// maxPipes bounds a group's pipes, of two descriptors each. A loop needs one, and
// more are in use only while they travel between loops.
const maxPipes = 64

// A Pool may be used by any goroutine. Its zero value is empty.
type Pool struct {
	mu   sync.Mutex
	idle []io.ReadCloser
	open int
}

// Get returns an empty pipe, or nil if there is none to be had.
func (p *Pool) Get(newPipe func() (io.ReadCloser, error)) io.ReadCloser {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		pipe := p.idle[last]
		p.idle = p.idle[:last]
		return pipe
	}
	if p.open == maxPipes {
		return nil
	}
	pipe, err := newPipe()
	if err != nil {
		return nil // Copying needs no descriptors, and works everywhere.
	}
	p.open++
	return pipe
}

// Put takes a pipe back. One that still holds bytes is closed, so that they
// cannot reach another connection.
func (p *Pool) Put(pipe io.ReadCloser, empty bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if empty {
		p.idle = append(p.idle, pipe)
		return
	}
	_ = pipe.Close()
	p.open--
}

// Close closes the idle pipes. It is called after the group's loops have ended, when every
// pipe has been put back.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pipe := range p.idle {
		_ = pipe.Close()
	}
	p.idle, p.open = nil, 0
}
