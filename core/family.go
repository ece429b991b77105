package core

// This file owns a parent's side of its child channels: who they are, whose turn it is to
// send, and how the parent's end reaches them.

import (
	"io"

	"github.com/gyre/gyre/internal/linkedlist"
)

// turnsPerService keeps a parent with a fast reader from holding up its neighbours.
const turnsPerService = 64

// A family is made when a channel opens its first child. Its methods also take a nil one.
type family struct {
	parent   *Channel
	opener   *Context // the handler that opened the latest child
	children linkedlist.List[*Child]
	line     linkedlist.List[*Child] // the children that wait for the parent to be writable
	closeAt  *Context                // where a Close waits for the children, or nil for the tail
	closes   bool                    // a Close waits for the children
}

var familyKey = NewKey[*family]("the children")

func (ch *Channel) family() *family {
	if !ch.life.has(lifeParent) {
		return nil
	}
	f, _ := familyKey.own(ch)
	return f
}

func (ch *Channel) adopt(opener *Context, k *Child) *family {
	f := ch.family()
	if f == nil {
		f = familyKey.setOnce(ch, &family{parent: ch})
		ch.life.note(lifeParent)
	}
	f.opener, k.amongChildren.Value, k.inLine.Value = opener, k, k
	f.children.PushBack(&k.amongChildren)
	if ch.life.ending() || ch.in.finished() {
		ch.service.notify(ch) // The new child must hear of that too.
	}
	return f
}

func (f *family) remove(k *Child) {
	f.children.Remove(&k.amongChildren)
	f.line.Remove(&k.inLine)
	if f.empty() && f.parent.life.ending() && f.parent.Active() {
		f.parent.service.notify(f.parent)
	}
}

func (f *family) empty() bool   { return f == nil || f.children.Len() == 0 }
func (f *family) closing() bool { return f != nil && f.closes }
func (f *family) hasLine() bool { return f != nil && f.line.Len() > 0 }

func (f *family) joinLine(k *Child) {
	f.line.PushBack(&k.inLine)
	if !f.parent.meter.unwritable() {
		f.parent.service.notify(f.parent)
	}
}

// each calls step for each child. A child leaves the list only when it is served, so never meanwhile.
func (f *family) each(step func(*Channel)) {
	for node := f.children.First(); node != nil; node = node.Next() {
		step(&node.Value.ch)
	}
}

// areLeftBehind reports whether a Close that goes on to next, or to the head if that is nil,
// has passed the handler whose children are still open.
func (f *family) areLeftBehind(next *Context) bool {
	return !f.empty() && (next == nil || f.parent.pipeline.isBehind(f.opener, next))
}

// closeFirst closes the children. When they have all gone, the parent's Close goes on from at.
func (f *family) closeFirst(at *Context) {
	f.closeAt, f.closes = at, true
	f.each(func(child *Channel) { child.closeFromTail(signalClose) })
}

// advance is a step of serving the parent. It passes the parent's end on, and lets the
// children in the line send.
func (f *family) advance() {
	if f == nil {
		return
	}
	parent := f.parent
	if !parent.life.live() {
		cause := closedError(parent.Err())
		f.each(func(child *Channel) { child.life.fire(child, broke, cause) })
		return
	}
	if parent.in.finished() {
		f.each(func(child *Channel) {
			child.in.readFailed(child, io.ErrUnexpectedEOF)
			child.child().Resume() // One that waits for credit learns that none can come.
		})
	}
	if parent.life.state().stage == stageCloseDue {
		f.each(func(child *Channel) { child.life.fire(child, closeFellDue, nil) })
	}
	for turns := turnsPerService; turns > 0 && f.hasLine() && !parent.meter.unwritable(); turns-- {
		next := f.line.First()
		f.line.Remove(next)
		next.Value.takeTurn()
	}
	if f.hasLine() && !parent.meter.unwritable() {
		parent.service.notify(parent)
	}
	if f.closes && f.empty() {
		f.closes = false
		parent.out.askClose(parent, f.closeAt, signalClose)
	}
}
