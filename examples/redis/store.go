package main

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// entryCost is about what a key takes beyond its bytes, with a timer.
	entryCost = 256
	// maxSeconds is a century, which a time.Duration can hold.
	maxSeconds = 100 * 365 * 24 * 60 * 60
)

var (
	errFull       = errors.New("OOM the store is full")
	errNotInteger = errors.New("ERR value is not an integer or out of range")
	errOverflow   = errors.New("ERR increment or decrement would overflow")
	errExpireTime = errors.New("ERR invalid expire time in 'expire' command")
)

// store is shared by all loops. Its one lock makes each command atomic, and is
// never held across anything that waits. Methods take the caller's loop, for its
// clock and timers.
type store struct {
	mu      sync.Mutex
	entries map[string]*entry
	room    int // in bytes
}

type entry struct {
	key      string
	value    []byte
	deadline time.Time
	timer    *core.Timer // nil if the key does not expire
}

func newStore(room int) *store { return &store{entries: map[string]*entry{}, room: room} }

func (s *store) appendValue(loop core.EventLoop, out, key []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.find(loop, key); e != nil {
		return appendString(out, e.value)
	}
	return append(out, "$-1\r\n"...)
}

func (s *store) set(loop core.EventLoop, key, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(loop, key)
	err := s.put(e, key, value)
	if e != nil && err == nil {
		e.persist()
	}
	return err
}

func (s *store) delete(loop core.EventLoop, keys [][]byte) (deleted int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if e := s.find(loop, key); e != nil {
			s.remove(e)
			deleted++
		}
	}
	return deleted
}

func (s *store) increment(loop core.EventLoop, key []byte) (n int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(loop, key)
	if e != nil {
		if n, err = parseInteger(e.value); err != nil {
			return 0, err
		}
	}
	if n == math.MaxInt64 {
		return 0, errOverflow
	}
	var digits [20]byte
	return n + 1, s.put(e, key, strconv.AppendInt(digits[:0], n+1, 10))
}

func (s *store) expire(loop core.EventLoop, key, secondsText []byte) (found int64, err error) {
	seconds, err := parseInteger(secondsText)
	if err != nil {
		return 0, err
	} else if seconds > maxSeconds {
		return 0, errExpireTime
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(loop, key)
	if e == nil {
		return 0, nil
	}
	life := time.Duration(max(seconds, 0)) * time.Second
	deadline := loop.Now().Add(life)
	// The timer is the loop's rather than the channel's, to outlive the client.
	timer, err := loop.Schedule(life, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.find(loop, []byte(e.key))
	})
	if err != nil {
		return 0, fmt.Errorf("ERR %w", err)
	}
	e.persist()
	e.deadline, e.timer = deadline, timer
	return 1, nil
}

// timeToLive is in seconds, or -1 for a key that stays and -2 for a missing one.
func (s *store) timeToLive(loop core.EventLoop, key []byte) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := s.find(loop, key); {
	case e == nil:
		return -2
	case e.timer == nil:
		return -1
	default:
		return int64(e.deadline.Sub(loop.Now()).Round(time.Second) / time.Second)
	}
}

// find removes a key whose time is up, since its timer may be on a busy loop.
func (s *store) find(loop core.EventLoop, key []byte) *entry {
	e := s.entries[string(key)]
	if e != nil && e.timer != nil && !loop.Now().Before(e.deadline) {
		s.remove(e)
		return nil
	}
	return e
}

// put copies value, which is lent, into e, or into a new entry if e is nil.
func (s *store) put(e *entry, key, value []byte) error {
	growth := entryCost + len(key) + len(value)
	if e != nil {
		growth = len(value) - len(e.value)
	}
	if growth > s.room {
		return errFull
	}
	s.room -= growth
	if e == nil {
		e = &entry{key: string(key)}
		s.entries[e.key] = e
	}
	if len(value) < len(e.value) {
		e.value = nil // or it would hold more than is counted
	}
	e.value = append(e.value[:0], value...)
	return nil
}

func (s *store) remove(e *entry) {
	e.persist()
	delete(s.entries, e.key)
	s.room += entryCost + len(e.key) + len(e.value)
}

func (e *entry) persist() {
	if e.timer != nil {
		e.timer.Cancel()
		e.timer = nil
	}
}

// parseInteger takes only the spelling that INCR itself would write.
func parseInteger(text []byte) (int64, error) {
	var digits [20]byte
	n, err := strconv.ParseInt(string(text[:min(len(text), len(digits))]), 10, 64)
	if err != nil || !bytes.Equal(text, strconv.AppendInt(digits[:0], n, 10)) {
		return 0, errNotInteger
	}
	return n, nil
}
