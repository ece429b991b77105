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
)

// A SlowPolicy says what a broadcast does with a member that has fallen behind: the
// kernel takes no more of its output, and the channel is unwritable; see
// [WithWatermarks].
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

	mu     sync.Mutex
	places map[*Channel]int // each member's index in its loop's shard
	shards map[*Loop]*shard
	waits  map[*context.CancelFunc]*Channel // the calls of BroadcastContext that wait, and for which member
}

// A shard is the members on one loop.
type shard struct {
	members []*Channel
	lent    bool // a broadcast may be reading members, so a removal has to copy them
}

// NewChannelSet returns an empty set that treats slow members as slow says.
func NewChannelSet(slow SlowPolicy) *ChannelSet { return &ChannelSet{slow: slow} }

// Add makes ch a member, unless it is one or has closed. It reports whether it did.
func (s *ChannelSet) Add(ch *Channel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, member := s.places[ch]; member {
		return false
	}
	// The set starts to watch before it checks. So a channel that closes after the check
	// calls Remove, which waits for the lock.
	if ch.watchEnd(s); !ch.Active() {
		return false
	}
	if s.places == nil {
		s.places, s.shards, s.waits = map[*Channel]int{}, map[*Loop]*shard{}, map[*context.CancelFunc]*Channel{}
	}
	if s.shards[ch.loop] == nil {
		s.shards[ch.loop] = &shard{}
	}
	sh := s.shards[ch.loop]
	s.places[ch], sh.members = len(sh.members), append(sh.members, ch)
	return true
}

// Remove takes ch out, and reports whether it was a member. It still gets what was
// broadcast before.
func (s *ChannelSet) Remove(ch *Channel) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, member := s.places[ch]
	if !member {
		return false
	}
	ch.unwatchEnd(s)
	for stop, awaited := range s.waits {
		if awaited == ch {
			(*stop)()
		}
	}
	sh := s.shards[ch.loop]
	if sh.lent {
		sh.members, sh.lent = slices.Clone(sh.members), false
	}
	last := len(sh.members) - 1
	s.places[sh.members[last]] = place
	sh.members[place], sh.members[last] = sh.members[last], nil
	if sh.members = sh.members[:last]; last == 0 {
		delete(s.shards, ch.loop)
	}
	delete(s.places, ch)
	return true
}

func (s *ChannelSet) channelEnded(ch *Channel) { s.Remove(ch) }

// Len returns how many members there are.
func (s *ChannelSet) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.places)
}

// snapshot returns the members of each loop, in slices that will not change.
func (s *ChannelSet) snapshot() [][]*Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	byLoop := make([][]*Channel, 0, len(s.shards))
	for _, sh := range s.shards {
		sh.lent = true
		byLoop = append(byLoop, sh.members)
	}
	return byLoop
}

// All iterates, in no fixed order, over the channels that are members when the iteration starts.
func (s *ChannelSet) All() iter.Seq[*Channel] {
	return func(yield func(*Channel) bool) {
		for _, members := range s.snapshot() {
			for _, ch := range members {
				if !yield(ch) {
					return
				}
			}
		}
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
// to a member before the broadcast has been delivered, the broadcast is delivered first,
// inside that write. So neither filter nor the members' encoders may take a lock that such
// a handler holds.
//
// Bytes are copied once, into a [Shared]. Any other message goes to the encoders
// of every member, on several loops at once, so none of them may change it.
// Like [Channel.Write], Broadcast never waits for a peer. It fails, and reaches nobody,
// only if msg is nil or the loops are so far behind that a budget is exceeded.
func (s *ChannelSet) Broadcast(msg any, filter func(*Channel) bool) error {
	_, err := s.post(msg, filter)
	return err
}

// BroadcastContext is Broadcast for goroutines, at the pace of the loops: it returns
// when they have handed msg to the members. With [WaitForSlow] it first waits until
// each member is writable. If it fails, nothing has been broadcast. It fails with
// [ErrOnLoop] on a loop of a member's group.
func (s *ChannelSet) BroadcastContext(ctx context.Context, msg any, filter func(*Channel) bool) error {
	for _, members := range s.snapshot() {
		if members[0].loop.group.InEventLoop() {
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
	b, err := s.post(msg, filter)
	if err == nil {
		select {
		case <-b.delivered:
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
	_, member := s.places[ch]
	s.waits[&stop] = ch
	s.mu.Unlock()
	if member {
		_ = ch.inTurn(ctx, func() error { return nil }) // The caller checks its own context afterwards.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, &stop)
}

func (s *ChannelSet) post(msg any, filter func(*Channel) bool) (*broadcast, error) {
	if s.slow > WaitForSlow {
		return nil, fmt.Errorf("gyre: NewChannelSet(%d): choose AbortSlow, SkipSlow or WaitForSlow", s.slow)
	}
	msg, bytes := normalize(msg)
	switch msg.(type) {
	case nil:
		msg = NewShared(bytes)
	case nilMessage:
		return nil, errors.New("gyre: the message to broadcast is nil")
	}
	return startBroadcast(keep(msg, nil), filter, s.slow, s.snapshot())
}
