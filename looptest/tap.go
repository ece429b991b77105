// This file owns Tap, through which a test deals in messages instead of bytes.

package looptest

import (
	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// A Tap is a handler that stands in for a codec, so that the handlers behind it
// can be tested with their own types of message. Add a new one where the codec
// would be, in one channel of this package.
type Tap struct {
	owner   codec.Owner
	waiting []any // the messages that were fed during a pause
	written []any
}

// Feed gives each message to the handlers behind the tap, as a read of its own.
// What a paused channel is fed waits until it resumes.
func (t *Tap) Feed(messages ...any) {
	loop := t.loop()
	for _, msg := range messages {
		loop.Run()
		t.waiting = append(t.waiting, msg)
		t.OnResume(t.owner.Context())
	}
	loop.Run()
}

// Written takes the messages that have been written as far as the tap. Bytes are
// among them as a [*core.Buffer]. They count as sent, and never reach Output.
func (t *Tap) Written() []any {
	t.loop().Run()
	written := t.written
	t.written = nil
	return written
}

func (t *Tap) loop() *Loop {
	if c := t.owner.Context(); c != nil {
		if d, ok := c.Loop().(*driver); ok {
			return d.owner
		}
	}
	panic("looptest: add the Tap to a channel of this package before using it")
}

// OnAdded implements [core.AddedHandler].
func (t *Tap) OnAdded(c *core.Context) { t.owner.Claim(c, "a Tap") }

// OnResume implements [core.ResumeHandler].
func (t *Tap) OnResume(c *core.Context) {
	for len(t.waiting) > 0 && !c.Channel().Paused() {
		msg := t.waiting[0]
		t.waiting = t.waiting[1:]
		c.FireRead(msg)
	}
}

// OnWrite implements [core.WriteHandler].
func (t *Tap) OnWrite(_ *core.Context, msg any) error {
	t.written = append(t.written, keep(msg))
	return nil
}
