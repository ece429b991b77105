// This file owns the content of a client's request, on its way out.

package http1

import (
	"bytes"
	"io"
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// continueWait is how long content waits for the 100 that its request expects. A server
	// may ignore the expectation.
	continueWait = time.Second
	// maxReplay is how much of a Stream is kept, to be sent again if HTTP/2 turns it away.
	maxReplay = 32 << 10
	// readSize is how much is read from a Stream at once.
	readSize = 64 << 10
)

// An upload belongs to its call's loop.
type upload struct {
	source  io.Reader // nil if all the content is in kept
	kept    []byte    // the content so far, unless spent
	spent   bool      // content that has been sent is no longer kept
	begun   bool      // the source is being read
	end     *End      // set once the source has ended
	counted int       // the memory that counts against a gateway's client
	wake    func()    // has the source go on; nil unless it waits

	// These concern the present carrier.
	expecting *core.Timer // runs while the content waits for a 100
	flowing   bool
	ended     bool
	written   int64
}

// beginUpload follows the request's head on each carrier.
func (c *call) beginUpload() {
	u := &c.upload
	u.ended, u.written = false, 0
	if c.head.ContentLength != 0 && c.head.Header.HasToken("Expect", "100-continue") {
		// A channel that refuses the timer is closing, and its end reaches the call.
		u.expecting, _ = c.carrier.c.Channel().Schedule(continueWait, func() { c.stopExpecting(true) })
		return
	}
	c.flow()
}

// stopExpecting ends the wait for a 100, if there is one.
func (c *call) stopExpecting(wanted bool) {
	if u := &c.upload; u.expecting != nil {
		u.expecting.Cancel()
		u.expecting = nil
		if wanted {
			c.flow()
		}
	}
}

// reviewUpload acts on the head of the final response. A server that refuses the request
// before it has asked for the content, or says that it will close, wants no more of it.
func (c *call) reviewUpload(response *ResponseHead) {
	refused := response.Status >= 300
	c.stopExpecting(!refused)
	if u := &c.upload; refused && !u.ended && response.Header.HasToken("Connection", "close") {
		u.flowing = false
	}
	c.upload.kept, c.upload.spent = nil, true
	c.recount()
}

// flow sends the content that is at hand, and asks the source for the rest.
func (c *call) flow() {
	u := &c.upload
	u.flowing = true
	c.write(u.kept)
	body, inbound := u.source.(*Body)
	switch {
	case u.source == nil || u.end != nil || c.head.ContentLength == 0:
		c.writeEnd()
	case u.begun:
		c.wakeSource()
	case inbound:
		u.begun = true
		c.relayBody(body)
	default:
		u.begun = true
		go c.readStream(u.source)
	}
}

func (c *call) write(p []byte) {
	if u := &c.upload; u.flowing && len(p) > 0 {
		u.written += int64(len(p))
		c.carrier.c.WriteBytes(p)
	}
}

var bareEnd = &End{}

func (c *call) writeEnd() {
	u, on := &c.upload, c.carrier
	if !u.flowing {
		return
	}
	end := u.end
	if end == nil {
		end = bareEnd
	}
	u.flowing, u.ended = false, true
	on.c.Write(end)
	on.awaitServer()
}

// uploadPiece takes a piece from the source, and reports whether it may go on at once.
func (c *call) uploadPiece(p []byte) (more bool) {
	u := &c.upload
	switch {
	case c.stage == callEnded || u.spent:
	case !u.flowing || c.carrier.isStream() && len(u.kept)+len(p) <= maxReplay:
		u.kept = append(u.kept, p...)
	default:
		u.kept, u.spent = nil, true
	}
	c.recount()
	c.write(p)
	return c.wantsContent()
}

// recount charges a gateway's client for the copies of its request, unless they are of the usual size.
func (c *call) recount() {
	held := cap(c.upload.kept)
	if text := c.head.Header.text; c.stage != callEnded && cap(text) > len(c.memory.text) {
		held += cap(text)
	}
	if c.from != nil && held != c.upload.counted {
		c.from.c.Channel().CountInput(held - c.upload.counted)
		c.upload.counted = held
	}
}

// wantsContent is also true once the call has ended, so that the source learns of that.
func (c *call) wantsContent() bool {
	return c.stage == callEnded || c.upload.flowing && c.carrier.c.Channel().Writable()
}

func (c *call) wakeSource() {
	if wake := c.upload.wake; wake != nil && c.wantsContent() {
		c.upload.wake = nil
		wake()
	}
}

// postPiece is uploadPiece for a source that is not on the loop, and that waits for wake.
func (c *call) postPiece(p []byte, wake func()) {
	core.Post(c.loop, func() {
		c.uploadPiece(p)
		c.upload.wake = wake
		c.wakeSource()
	})
}

// sourceEnded takes the end of the source, or its failure.
func (c *call) sourceEnded(trailer Header, err error) {
	onLoop(c.loop, func() {
		if err != nil {
			c.fail(err)
			return
		}
		c.upload.end = &End{Trailer: trailer}
		c.writeEnd()
	})
}

func (c *call) relayBody(body *Body) {
	body.Stream(func(p []byte) {
		if !c.loop.InEventLoop() {
			c.postPiece(bytes.Clone(p), body.Pause())
		} else if !c.uploadPiece(p) {
			c.upload.wake = body.Pause()
		}
	}, func(err error) { c.sourceEnded(body.forwardedTrailer(), err) })
}

// readStream runs on a goroutine of its own.
func (c *call) readStream(source io.Reader) {
	defer func() {
		if value := recover(); value != nil {
			c.abort(panicError(value))
		}
	}()
	size := int64(readSize)
	if length := c.head.ContentLength; length > 0 {
		size = min(size, length)
	}
	buffer, wanted := make([]byte, size), make(chan bool, 1)
	wake := func() { wanted <- c.stage != callEnded }
	for {
		n, err := source.Read(buffer)
		c.postPiece(buffer[:n], wake)
		switch {
		case err == io.EOF:
			c.sourceEnded(Header{}, nil)
		case err != nil:
			c.sourceEnded(Header{}, err)
		case <-wanted:
			continue
		}
		return
	}
}

// finishUpload reports whether all the content has been written. A source that has given all
// that was declared need not have said so yet.
func (c *call) finishUpload() bool {
	if c.upload.written == c.head.ContentLength {
		c.writeEnd()
	}
	return c.upload.ended
}

// endUpload lets go of the content of a call that has ended.
func (c *call) endUpload() {
	c.upload.kept = nil
	c.recount()
	c.wakeSource()
	closeStream(c.upload.source)
}

func closeStream(stream io.Reader) {
	if body, inbound := stream.(*Body); inbound {
		_ = body.Close()
	} else if closer, ok := stream.(io.Closer); ok {
		// Close may block, and is needed to interrupt a Read that waits.
		go func() { _ = closer.Close() }()
	}
}
