package core_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestPausesAreCountedAndFINWaits(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.take()
	first, second := ch.Pause(), ch.Pause()
	ch.FeedString("a", "b")
	ch.FeedEOF()
	first()
	first()
	assert.False(t, ch.Reading())
	assert.Empty(t, j.events)
	elsewhere(second)
	ch.Loop().Run()
	assert.Equal(t, []string{"resume", "read a", "read b", "EOF", "inactive", "removed"}, j.events)
}

func TestResetFollowsHeldInput(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	j.take()
	resume := ch.Pause()
	ch.FeedString("a")
	ch.FeedError(syscall.ECONNRESET)
	resume()
	ch.Loop().Run()
	assert.Equal(t, []string{"resume", "read a", "error", "inactive", "removed"}, j.events)
	assert.ErrorIs(t, ch.Err(), syscall.ECONNRESET)
}

func TestReadLimitStopsReadingUntilTheBacklogFalls(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(with(echo), core.WithReadLimit(4))
	ch.LimitOutput(0)
	ch.FeedString("1234")
	assert.True(t, ch.Reading())
	ch.FeedString("5")
	assert.False(t, ch.Reading())
	assert.True(t, ch.Paused())
	ch.LimitOutput(1)
	assert.True(t, ch.Reading())
}

func TestKeepReadingOverridesPauses(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	ch.Pause()
	stop := j.c.KeepReading()
	ch.FeedString("hello")
	assert.True(t, ch.Reading() && ch.Paused())
	stop()
	ch.FeedString("later")
	assert.False(t, ch.Reading())
	assert.Equal(t, []any{core.NewBuffer([]byte("hello"))}, ch.Messages())
}

// lastWord fires a message of its own when the input ends.
type lastWord struct{}

func (lastWord) OnEOF(c *core.Context) {
	c.FireRead("last")
	c.FireEOF()
}

type batchJournal struct{ journal }

func (j *batchJournal) OnReadComplete(*core.Context) { j.note("complete") }

func TestEveryRunOfMessagesEndsInReadComplete(t *testing.T) {
	first, j := &journal{}, &batchJournal{}
	ch := looptest.NewChannel(t, first, lastWord{}, j)
	j.take()
	first.c.FireRead("from a task")
	ch.FeedString("read")
	ch.FeedEOF()
	assert.Equal(t, []string{"read from a task", "complete", "read read", "complete", "read last", "complete", "EOF"}, j.events[:7])
}

func TestKeepReadingEndsWithItsHandler(t *testing.T) {
	j := &journal{}
	ch := looptest.NewChannel(t, j)
	stop := j.c.KeepReading()
	j.c.KeepReading()
	ch.Pause()
	assert.True(t, ch.Reading())
	stop()
	assert.True(t, ch.Reading(), "the calls are counted")
	j.c.Remove()
	j.c.KeepReading()
	assert.False(t, ch.Reading())
}
