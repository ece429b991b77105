package looptest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// shoutLater answers each read in capitals, a minute later.
var shoutLater = core.OnMessage(func(c *core.Context, in *core.Buffer) {
	reply := strings.ToUpper(in.String())
	if _, err := c.Channel().Schedule(time.Minute, func() { c.Write(reply) }); err != nil {
		c.FireError(err)
	}
})

// exampleT stands in for the *testing.T that a test would pass.
type exampleT struct {
	testing.TB
	cleanup func()
}

func (*exampleT) Helper()              {}
func (t *exampleT) Cleanup(end func()) { t.cleanup = end }

func Example() {
	t := &exampleT{}
	defer func() { t.cleanup() }()

	ch := looptest.NewChannel(t, shoutLater)
	ch.FeedString("hello")
	fmt.Printf("%q\n", ch.Output())
	ch.Loop().Advance(time.Minute)
	fmt.Printf("%q\n", ch.Output())
	// Output:
	// ""
	// "HELLO"
}

func TestMessagesPassHandlersAddedLater(t *testing.T) {
	ch := looptest.NewChannel(t)
	require.NoError(t, ch.Pipeline().Add(core.OnMessage(func(c *core.Context, in *core.Buffer) { c.FireRead(in.Len()) })))
	ch.FeedString("a", "bcd")
	assert.Equal(t, []any{1, 3}, ch.Messages())
	assert.Empty(t, ch.Messages())
}

func TestAwaitRunsWhatOtherGoroutinesHandBack(t *testing.T) {
	loop := looptest.NewLoop(t)
	start, ran := loop.Now(), false
	go func() { assert.NoError(t, loop.Execute(func() { ran = loop.InEventLoop() })) }()
	loop.Await(func() bool { return ran })
	assert.Equal(t, start, loop.Now())
}
