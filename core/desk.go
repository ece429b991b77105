package core

// This file owns a loop's desk: the one channel that the loop is working on, and the loop's
// buffer for that channel's small writes. The buffer is sent when the work ends, and only
// what the kernel refuses enters the channel's own queue. So a usual write is one copy, to
// memory that is still in the CPU's cache.

import (
	"github.com/gyre/gyre/internal/bytepool"
	"github.com/gyre/gyre/internal/sendqueue"
)

// deskSize is the size of a loop's buffer.
const deskSize = sendqueue.MaxChunk

// A desk belongs to its loop's goroutine. Its bytes come before any in the channel's send
// queue, so whoever adds to that queue first calls [sender.clearDesk].
type desk struct {
	ch     *Channel // nil while the loop works on no channel
	used   int      // how much of buffer is the channel's output
	room   int      // how much more it may take, without passing any of the channel's limits
	buffer *bytepool.Buffer

	broadcasts, deliveries int // what the channel's handlers have broadcast, and to how many members in all
}

// attend begins the work on a channel. Until leave is called, the channel need not be listed
// to be served.
func (d *desk) attend(ch *Channel) {
	if d.ch == ch {
		return
	}
	if d.ch != nil { // The transport has not ended the other channel's batch.
		d.ch.service.notify(d.ch)
		d.leave(d.ch)
	}
	d.ch, d.room, d.broadcasts, d.deliveries = ch, 0, 0, 0
	if ch.sender.queueEmpty() && ch.life.headOpen() {
		d.room = int(ch.config().deskRoom - min(ch.meter.posted(), deskSize))
	}
}

// leave ends the work on a channel, and lists it if more is to be done.
func (d *desk) leave(ch *Channel) {
	if d.ch != ch {
		return
	}
	if d.used > 0 {
		ch.sender.clearDesk(ch)
	}
	d.ch = nil
	if ch.loop.ephemeral { // A loop with one channel holds no buffer while it is idle.
		d.buffer.Release()
		d.buffer = nil
	}
	if ch.service.owed() {
		ch.service.list(ch)
	}
}

// take copies a small write to the buffer, if the channel is at the desk and there is room. It
// reports whether it did.
func (d *desk) take(ch *Channel, parts [][]byte) bool {
	size := bytepool.Size(parts)
	if d.ch != ch || size >= min(d.room, directSendSize) {
		return false
	}
	if d.buffer == nil {
		d.buffer = bytepool.Get(deskSize)
	}
	bytepool.Fill(d.buffer.Data[d.used:d.used+size], parts)
	d.used, d.room = d.used+size, d.room-size
	return true
}

func (d *desk) has(ch *Channel) bool { return d.ch == ch }

// holds returns how many of the channel's bytes are in the buffer.
func (d *desk) holds(ch *Channel) int {
	if d.ch != ch {
		return 0
	}
	return d.used
}

// empty returns the channel's bytes, which last until the loop attends a channel again. The
// desk takes no more writes until then.
func (d *desk) empty(ch *Channel) (p []byte) {
	if d.ch != ch {
		return nil
	}
	if d.used > 0 {
		p = d.buffer.Data[:d.used]
	}
	d.used, d.room = 0, 0
	return p
}

// noteBroadcast counts a broadcast against the channel at the desk. If that channel has now
// used up its share, it is returned.
func (d *desk) noteBroadcast(members int) (spent *Channel) {
	d.broadcasts, d.deliveries = d.broadcasts+1, d.deliveries+members
	if d.broadcasts < maxRun || d.deliveries < broadcastShare/2 {
		return nil
	}
	return d.ch
}
