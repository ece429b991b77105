//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package readiness_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

const (
	frameHeader = 9 // writer, sequence number, length
	loopWriter  = 0
	writers     = 4
)

// message is one frame that some writer wrote.
type message struct {
	frame       []byte
	owed        bool // it was taken before anything began to close the channel
	future      *core.Future[struct{}]
	completions atomic.Int32
}

// conn is what the simulation knows of one connection. It is also the last
// handler of its channel.
type conn struct {
	socket *socket
	sent   []byte // by the peer

	ending  atomic.Bool // something may have begun to close it
	harmed  atomic.Bool // something may have made it close with an error
	channel atomic.Pointer[core.Channel]

	mu         sync.Mutex
	messages   [writers][]*message
	received   []byte
	events     []string
	unwritable bool
	sawEOF     bool
	violations []string
	extras     []*core.Context // the loop's
}

// write writes the writer's next frame by put, which returns its future if any.
func (c *conn) write(writer, size int, put func(frame []byte) (*core.Future[struct{}], error)) {
	m := &message{}
	c.mu.Lock()
	sequence := len(c.messages[writer])
	c.messages[writer] = append(c.messages[writer], m)
	c.mu.Unlock()

	m.frame = binary.BigEndian.AppendUint32([]byte{byte(writer)}, uint32(sequence))
	m.frame = binary.BigEndian.AppendUint32(m.frame, uint32(size))
	m.frame = append(m.frame, bytes.Repeat([]byte{byte(sequence + 1)}, size)...)
	lent := bytes.Clone(m.frame)
	future, err := put(lent)
	clear(lent)
	m.future, m.owed = future, err == nil && !c.ending.Load()
	if future != nil {
		future.OnComplete(func(struct{}, error) { m.completions.Add(1) })
	}
}

func (c *conn) note(event string, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !ok:
		c.violations = append(c.violations, event+" is out of place")
	case (event == "active") != (len(c.events) == 0):
		c.violations = append(c.violations, "active must come first, and once, unlike "+event)
	case slices.Contains(c.events, "inactive"):
		c.violations = append(c.violations, event+" follows inactive")
	}
	if !slices.Contains(c.events, event) {
		c.events = append(c.events, event)
	}
}

func (c *conn) OnActive(*core.Context)   { c.note("active", true) }
func (c *conn) OnShutdown(*core.Context) { c.note("shutdown", true) }

func (c *conn) OnRead(_ *core.Context, msg any) {
	c.note("read", !c.sawEOF)
	c.received = append(c.received, msg.(*core.Buffer).Bytes()...)
}

func (c *conn) OnEOF(ctx *core.Context) {
	c.note("EOF", !c.sawEOF)
	c.sawEOF = true
	ctx.FireEOF()
}

func (c *conn) OnWritability(_ *core.Context, writable bool) {
	c.note("writability", writable == c.unwritable)
	c.unwritable = !writable
}

func (c *conn) OnInactive(ctx *core.Context) {
	select {
	case <-ctx.Channel().Closed().Done():
		c.note("the close future", false)
	default:
		c.note("inactive", true)
	}
}

// onWire parses what the kernel took, and counts each writer's whole frames.
func (c *conn) onWire() (whole [writers]int, torn bool, _ error) {
	for wire := c.socket.wire; len(wire) > 0; {
		writer := int(wire[0])
		if writer >= writers || whole[writer] == len(c.messages[writer]) {
			return whole, false, fmt.Errorf("the wire holds a frame that nobody wrote: % x", wire[:min(len(wire), frameHeader)])
		}
		frame := c.messages[writer][whole[writer]].frame
		if n := min(len(frame), len(wire)); !bytes.Equal(frame[:n], wire[:n]) {
			return whole, false, fmt.Errorf("frame %d of writer %d is missing or damaged", whole[writer], writer)
		} else if n < len(frame) {
			return whole, true, nil
		}
		whole[writer]++
		wire = wire[len(frame):]
	}
	return whole, false, nil
}

// splitter writes each message in two parts, which nothing may come between.
type splitter struct{}

func (splitter) OnWrite(c *core.Context, msg any) error {
	b := msg.(*core.Buffer)
	c.WriteBytes(b.Next(3))
	c.Write(b)
	return nil
}

// batcher keeps writes until the flush, as a compressor would.
type batcher struct{ kept []byte }

func (b *batcher) OnWrite(_ *core.Context, msg any) error {
	b.kept = append(b.kept, msg.(*core.Buffer).Bytes()...)
	return nil
}

func (b *batcher) OnFlush(c *core.Context) {
	kept := b.kept
	if b.kept = nil; len(kept) > 0 {
		c.WriteBytes(kept)
	}
}

// trickler passes input on in small pieces, and holds it back while paused, as
// a decoder would.
type trickler struct {
	kept []byte
	eof  bool
}

func (t *trickler) OnRead(c *core.Context, msg any) {
	t.kept = append(t.kept, msg.(*core.Buffer).Bytes()...)
	t.OnResume(c)
}

func (t *trickler) OnEOF(c *core.Context) {
	t.eof = true
	t.OnResume(c)
}

func (t *trickler) OnResume(c *core.Context) {
	for len(t.kept) > 0 && !c.Channel().Paused() {
		piece := t.kept[:min(len(t.kept), 700)]
		t.kept = t.kept[len(piece):]
		c.FireBytes(piece)
	}
	if t.eof && len(t.kept) == 0 {
		t.eof = false
		c.FireEOF()
	}
}

// tracked lets the simulation find a handler's context.
type tracked struct{ conn *conn }

func (t tracked) OnAdded(c *core.Context) { t.conn.extras = append(t.conn.extras, c) }
