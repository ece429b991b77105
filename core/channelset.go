package core

// This file owns the membership of a set of channels. Delivering a broadcast on
// one loop is in broadcast.go.

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/gyre/gyre/internal/seating"
)

// A SlowPolicy says what a broadcast does with a member that has fallen behind.
//
// A member is slow if it is unwritable (see [WithWatermarks]) and its peer has taken nothing
// for a sixth of [WithCloseTimeout], which by default is 5 s. It is also slow once its backlog
// has reached [WithMaxBacklog], not counting the set's largest message. So a peer that is
// reading is not called slow for a large message, a burst, a shaper or a compressor.
type SlowPolicy uint8

const (
	// AbortSlow aborts the member with [ErrSlowMember], so no peer misses a message
	// without knowing.
	AbortSlow SlowPolicy = iota
	// SkipSlow leaves the member out of that message.
	SkipSlow
	// WaitForSlow queues the message all the same, up to [WithMaxBacklog], and has
	// [ChannelSet.BroadcastContext] wait for the member.
	WaitForSlow
)

// A ChannelSet is a set of channels to broadcast to, of any loops and groups. A channel
// that closes leaves it before its handlers hear OnInactive. Any goroutine may call its
// methods. The zero value is an empty set with [AbortSlow].
type ChannelSet struct {
	slow SlowPolicy

	mu      sync.Mutex
	members map[*Loop]*seating.Set[Channel]
	count   int
	largest int64                            // the size of the largest message so far
	waits   map[*context.CancelFunc]*Channel // the calls of BroadcastContext that wait, and for which member
}

// An audience is the members that a set had on one loop at one moment.
type audience struct {
	loop *Loop
	seating.Snapshot[Channel]
}

// NewChannelSet returns an empty set that treats slow members as slow says.
func NewChannelSet(slow SlowPolicy) *ChannelSet { return &ChannelSet{slow: slow} }

func (s *ChannelSet) has(ch *Channel) bool {
	return s.members[ch.loop] != nil && s.members[ch.loop].Has(ch)
}

// Add makes ch a member, unless it is one or has closed. It reports whether it did.
func (s *ChannelSet) Add(ch *Channel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.has(ch) {
		return false
	}
	// The set starts to watch before it checks. So a channel that closes after the check
	// calls Remove, which waits for the lock.
	ch.watchEnd(s)
	if !ch.Active() {
		return false
	}
	if s.members == nil {
		s.members, s.waits = map[*Loop]*seating.Set[Channel]{}, map[*context.CancelFunc]*Channel{}
	}
	if s.members[ch.loop] == nil {
		s.members[ch.loop] = &seating.Set[Channel]{}
	}
	ch.life.note(lifeMember)
	s.members[ch.loop].Add(ch)
	s.count++
	return true
}

// Remove takes ch out, and reports whether it was a member. It still gets what was
// broadcast before.
func (s *ChannelSet) Remove(ch *Channel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.has(ch) {
		return false
	}
	ch.unwatchEnd(s)
	for stop, awaited := range s.waits {
		if awaited == ch {
			(*stop)()
		}
	}
	s.members[ch.loop].Remove(ch, !ch.Active())
	s.count--
	if s.members[ch.loop].Len() == 0 {
		delete(s.members, ch.loop)
	}
	return true
}

func (s *ChannelSet) channelEnded(ch *Channel) { s.Remove(ch) }

// leaveSets takes a closed channel out of its sets early, so that its OnInactive can tell
// whether it was the last member.
func (ch *Channel) leaveSets() {
	for _, w := range ch.endWatchers() {
		if set, ok := w.(*ChannelSet); ok {
			set.Remove(ch)
		}
	}
}

// Len returns how many members there are.
func (s *ChannelSet) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

// audiences returns the members of each loop, for a message of that size. It also returns the
// size of the largest message so far.
func (s *ChannelSet) audiences(size int64) (all []audience, largest int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.largest = max(s.largest, size)
	all = make([]audience, 0, len(s.members))
	for loop, members := range s.members {
		all = append(all, audience{loop, members.Snapshot()})
	}
	return all, s.largest
}

// All iterates, in no fixed order, over the channels that are members when the iteration starts.
func (s *ChannelSet) All() iter.Seq[*Channel] {
	return func(yield func(*Channel) bool) {
		var members []*Channel
		audiences, _ := s.audiences(0)
		for _, a := range audiences {
			for place := range a.Seats() {
				if ch := a.At(place); ch != nil && a.Taken(place) {
					members = append(members, ch)
				}
			}
		}
		slices.Values(members)(yield)
	}
}

// Close calls [Channel.Close] on every member, which first sends what has been
// broadcast. It does not wait, and the set can be used again.
func (s *ChannelSet) Close() {
	for ch := range s.All() {
		ch.closeFromTail(signalClose)
	}
}

// Broadcast writes msg to each member for which filter, unless nil, reports true.
// One sender's broadcasts and writes reach a member in the order in which they were made.
//
// filter runs on each member's loop, so on several goroutines at once. If a handler writes
// to a member before the broadcast has been delivered, the broadcast may be delivered
// inside that write. So neither filter nor the members' encoders may take a lock that such
// a handler holds.
//
// A loop delivers to a large set over several turns. A channel whose handlers broadcast
// much is paused until the loops have caught up; see [Channel.Paused].
//
// Bytes are copied once, into a [Shared]. Any other message goes to the encoders
// of every member, on several loops at once, so none of them may change it.
// Like [Channel.Write], Broadcast never waits for a peer. It fails, and reaches nobody,
// only if msg is nil or the loops are so far behind that a budget is exceeded.
func (s *ChannelSet) Broadcast(msg any, filter func(*Channel) bool) error {
	return s.post(msg, filter, nil)
}

// BroadcastContext is Broadcast for goroutines, at the pace of the loops: it returns
// when they have handed msg to the members. With [WaitForSlow] it first waits until
// each member is writable. If it fails, nothing has been broadcast. It fails with
// [ErrOnLoop] on a loop of a member's group.
func (s *ChannelSet) BroadcastContext(ctx context.Context, msg any, filter func(*Channel) bool) error {
	audiences, _ := s.audiences(0)
	for _, a := range audiences {
		if a.loop.group.InEventLoop() {
			return ErrOnLoop
		}
	}
	if s.slow == WaitForSlow {
		for ch := range s.All() {
			if ch.writersMustWait() {
				s.awaitMember(ctx, ch)
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	delivered := make(chan struct{})
	err := s.post(msg, filter, func() { close(delivered) })
	if err == nil {
		select {
		case <-delivered:
		case <-ctx.Done(): // The message will still be delivered, so this is no failure.
		}
	}
	return err
}

// awaitMember returns when ch is writable or no longer a member, or ctx ends.
func (s *ChannelSet) awaitMember(ctx context.Context, ch *Channel) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.mu.Lock()
	member := s.has(ch)
	s.waits[&stop] = ch
	s.mu.Unlock()
	if member {
		_ = ch.inTurn(ctx, func() error { return nil }) // The caller checks its own context afterwards.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, &stop)
}

func (s *ChannelSet) post(msg any, filter func(*Channel) bool, delivered func()) error {
	if s.slow > WaitForSlow {
		return fmt.Errorf("gyre: NewChannelSet(%d): choose AbortSlow, SkipSlow or WaitForSlow", s.slow)
	}
	msg, bytes := normalize(msg)
	switch msg.(type) {
	case nil:
		msg = NewShared(bytes)
	case nilMessage:
		return errors.New("gyre: the message to broadcast is nil")
	}
	b := &broadcast{parcel: keep(msg, nil), filter: filter, slow: s.slow, delivered: delivered}
	var audiences []audience
	audiences, b.largest = s.audiences(b.parcel.size)
	return b.start(audiences)
}
