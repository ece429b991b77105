package conformance

import (
	"slices"
	"sync"

	"github.com/petermattis/goid"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

type event string

const (
	added        event = "added"
	active       event = "active"
	read         event = "read"
	readComplete event = "read-complete"
	eof          event = "EOF"
	failed       event = "error"
	userEvent    event = "user event"
	unwritable   event = "unwritable"
	writable     event = "writable"
	resumed      event = "resume"
	shutdown     event = "shutdown"
	inactive     event = "inactive"
	removed      event = "removed"
)

// A probe is a handler that records what it sees and passes it on. In every
// case it also checks what must always hold: that events come on the channel's
// loop, and in a possible order.
type probe struct {
	x *trial
	// ch is set before the first event.
	ch *core.Channel

	mu        sync.Mutex
	goroutine int64
	events    []event
	counts    map[event]int
	data      []byte
	sizes     []int // of the reads that made up data
	datagrams []core.Datagram
	errs      []error
	values    []any
}

func (x *trial) newProbe() *probe { return &probe{x: x, counts: map[event]int{}} }

// before returns an initializer that puts the probe at the head.
func (p *probe) before(initialize core.Initializer) core.Initializer {
	return func(ch *core.Channel) error {
		if err := ch.Pipeline().Add(p); err != nil || initialize == nil {
			return err
		}
		return initialize(ch)
	}
}

func (p *probe) record(c *core.Context, e event, keep func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e == added {
		p.ch, p.goroutine = c.Channel(), goid.Get()
	}
	if fault := p.faultIn(c, e); fault != "" {
		p.x.Errorf("expected %s, but %q came after %q", fault, e, p.latest())
	}
	p.events = append(p.events, e)
	p.counts[e]++
	if keep != nil {
		keep()
	}
}

func (p *probe) faultIn(c *core.Context, e event) string {
	switch seen := p.counts; {
	case !c.Loop().InEventLoop() || goid.Get() != p.goroutine:
		return "every event on the goroutine of the channel's loop"
	case seen[removed] > 0 || seen[inactive] > 0 && e != removed:
		return "only removal after inactive"
	case seen[active] == 0 && (e == read || e == eof || e == inactive):
		return "active first"
	case seen[e] > 0 && (e == active || e == eof):
		return "that event only once"
	case seen[eof] > 0 && e == read:
		return "EOF after the last byte"
	case e == unwritable && seen[unwritable] != seen[writable], e == writable && seen[unwritable] == seen[writable]:
		return "writability to alternate, starting with unwritable"
	}
	return ""
}

func (p *probe) latest() []event { return p.events[max(len(p.events)-12, 0):] }

func (p *probe) OnAdded(c *core.Context)        { p.record(c, added, nil) }
func (p *probe) OnActive(c *core.Context)       { p.record(c, active, nil) }
func (p *probe) OnReadComplete(c *core.Context) { p.record(c, readComplete, nil) }
func (p *probe) OnResume(c *core.Context)       { p.record(c, resumed, nil) }
func (p *probe) OnShutdown(c *core.Context)     { p.record(c, shutdown, nil) }
func (p *probe) OnInactive(c *core.Context)     { p.record(c, inactive, nil) }
func (p *probe) OnRemoved(c *core.Context)      { p.record(c, removed, nil) }

func (p *probe) OnRead(c *core.Context, msg any) {
	p.record(c, read, func() {
		switch msg := msg.(type) {
		case *core.Buffer:
			p.data, p.sizes = append(p.data, msg.Bytes()...), append(p.sizes, msg.Len())
		case *core.Datagram:
			p.datagrams = append(p.datagrams, core.Datagram{Data: slices.Clone(msg.Data), Addr: msg.Addr})
		}
	})
	c.FireRead(msg)
}

func (p *probe) OnEOF(c *core.Context) {
	p.record(c, eof, nil)
	c.FireEOF()
}

func (p *probe) OnError(c *core.Context, err error) {
	p.record(c, failed, func() { p.errs = append(p.errs, err) })
	c.FireError(err)
}

func (p *probe) OnEvent(c *core.Context, value any) {
	p.record(c, userEvent, func() { p.values = append(p.values, value) })
	c.FireEvent(value)
}

func (p *probe) OnWritability(c *core.Context, now bool) {
	if now {
		p.record(c, writable, nil)
	} else {
		p.record(c, unwritable, nil)
	}
}

// look reads the probe's records safely. They are only ever appended to.
func look[T any](p *probe, field *T) T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return *field
}

func (p *probe) count(e event) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[e]
}

func (p *probe) received() []byte { return look(p, &p.data) }

// messages returns what was received, cut as it was delivered.
func (p *probe) messages() (all []string) {
	sizes := look(p, &p.sizes)
	rest := p.received()
	for _, size := range sizes {
		all, rest = append(all, string(rest[:size])), rest[size:]
	}
	return all
}

// story returns the events of the given kinds, with runs of reads as one.
func (p *probe) story(kinds ...event) []event {
	told := slices.DeleteFunc(slices.Clone(look(p, &p.events)), func(e event) bool { return !slices.Contains(kinds, e) })
	return slices.CompactFunc(told, func(a, b event) bool { return a == read && b == read })
}

// life returns the story of the channel's input, from active to inactive.
func (p *probe) life() []event { return p.story(active, read, eof, failed, inactive) }

func (p *probe) await(e event) { p.awaitCount(e, 1) }

func (p *probe) awaitCount(e event, n int) {
	if !holdsWithin(p.x.scaled(patience), func() bool { return p.count(e) >= n }) {
		p.mu.Lock()
		defer p.mu.Unlock()
		require.FailNowf(p.x, "timed out", "expected %d of event %q but saw %d. The last events were %q, and the errors %v", n, e, p.counts[e], p.latest(), p.errs)
	}
}

// expect waits until the channel has received exactly want, in all.
func (p *probe) expect(want []byte) {
	holdsWithin(p.x.scaled(patience), func() bool { return len(p.received()) >= len(want) || p.count(inactive) > 0 })
	p.x.sameBytes(want, p.received(), "what the channel received")
}

func (p *probe) hear(text string) { p.expect([]byte(text)) }

func (p *probe) write(msg any) {
	require.NoError(p.x, p.ch.Write(msg), "expected a write to an open channel to be accepted")
}

// awaitSent waits until the transport has reported all output as sent. Where a
// send completes off the loop, the peer can have a handshake's last bytes while
// the channel still counts them.
func (p *probe) awaitSent() {
	p.x.eventually(func() bool { return p.ch.Backlog() == 0 }, "the channel to have sent what it was given")
}

func (p *probe) closesCleanly() { success(p.x, p.ch.Closed(), "the channel's close") }

func (p *probe) closesWith(want error) {
	failure(p.x, p.ch.Closed(), want, "the channel's close future")
}

// hooks is a handler made of functions. Events without one pass by.
type hooks struct {
	active, readComplete, eof, shutdown, inactive func(c *core.Context)

	read        func(c *core.Context, in *core.Buffer)
	writability func(c *core.Context, writable bool)
}

func call(hook func(*core.Context), c *core.Context) {
	if hook != nil {
		hook(c)
	}
}

func (h *hooks) OnActive(c *core.Context)       { call(h.active, c) }
func (h *hooks) OnReadComplete(c *core.Context) { call(h.readComplete, c) }
func (h *hooks) OnShutdown(c *core.Context)     { call(h.shutdown, c) }
func (h *hooks) OnInactive(c *core.Context)     { call(h.inactive, c) }

func (h *hooks) OnRead(c *core.Context, msg any) {
	if in, ok := msg.(*core.Buffer); ok && h.read != nil {
		h.read(c, in)
	} else {
		c.FireRead(msg)
	}
}

func (h *hooks) OnEOF(c *core.Context) {
	if h.eof != nil {
		h.eof(c)
	} else {
		c.FireEOF()
	}
}

func (h *hooks) OnWritability(c *core.Context, writable bool) {
	if h.writability != nil {
		h.writability(c, writable)
	}
}
