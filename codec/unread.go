// This file joins the bytes that a decoder holds with those of a new read.

package codec

import "github.com/gyre/gyre/core"

// minTopUp is how much of a new read is first copied behind a partial frame whose
// length is unknown.
const minTopUp = 64

// unread is a decoder's input during one event: what it held, and then the read
// that it has been lent. Only as much of the read is copied as it takes to
// finish the frame that is held.
type unread struct {
	ch     *core.Channel
	in     *Input
	held   *Store
	lent   []byte
	copied int // how much of lent is at the end of held too
}

// front returns the first of the unread bytes that lie in one piece.
func (u *unread) front() []byte {
	if held := u.held.queue.Bytes(); held != nil {
		return held
	}
	return u.lent
}

// extend copies more of the read behind the held bytes, up to what the decode
// function needs, and reports whether it did.
func (u *unread) extend() bool {
	held, rest := u.held.Len(), u.lent[u.copied:]
	if held == 0 || len(rest) == 0 {
		return false
	}
	n := u.in.need - held
	if n <= 1 {
		// The frame's length is unknown, so the steps double.
		n = max(u.copied, minTopUp)
	}
	n = min(n, len(rest))
	u.hold(rest[:n])
	u.copied += n
	return true
}

// consume drops n bytes of front. Once the store holds only copies of lent bytes,
// it is emptied, and decoding goes on in the read itself.
func (u *unread) consume(n int) {
	switch held := u.held.Len(); {
	case held == 0:
		u.lent = u.lent[n:]
	case held-n <= u.copied:
		u.held.Reset(u.ch)
		u.lent, u.copied = u.lent[u.copied-(held-n):], 0
	default:
		u.held.queue.Discard(n) // keep trims the store, once for all the frames
	}
}

// keep copies what is left of the read, and trims the store.
func (u *unread) keep() {
	if len(u.lent) > u.copied || u.held.Len() > 0 {
		u.hold(u.lent[u.copied:])
		u.held.Discard(u.ch, 0)
	}
	u.lent, u.copied = nil, 0
}

// drop forgets all the unread bytes.
func (u *unread) drop() {
	u.held.Reset(u.ch)
	u.lent, u.copied = nil, 0
}

// hold appends p to the store, which reserves no room past the largest frame.
func (u *unread) hold(p []byte) {
	if u.held.Len()+len(p) <= u.in.max {
		u.held.appendWithin(u.ch, p, u.in.max)
	} else {
		u.held.Append(u.ch, p) // these are several frames, which wait for a pause to end
	}
}
