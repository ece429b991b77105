package oio

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wantRead has s read from a pipe, and returns the function that ends one read.
func wantRead(t *testing.T, s *sleeper) (c *call, feed func()) {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	c = &call{setDeadline: near.SetReadDeadline, block: func() bool {
		n, _ := near.Read(make([]byte, 1))
		return n > 0
	}}
	s.want(c, true)
	return c, func() { _, _ = far.Write([]byte{0}) }
}

func TestSleepEndsWithItsTimeoutOrAWake(t *testing.T) {
	for calls := range 3 {
		synctest.Test(t, func(t *testing.T) {
			var s sleeper
			for range calls {
				wantRead(t, &s)
			}
			slept := func(timeout time.Duration) time.Duration {
				start := time.Now()
				assert.Empty(t, s.wait(timeout))
				return time.Since(start)
			}
			assert.Equal(t, time.Second, slept(time.Second))
			time.AfterFunc(time.Minute, s.wake)
			assert.Equal(t, time.Minute, slept(-1), "the last timeout is forgotten")
			assert.Equal(t, time.Second, slept(time.Second), "and so is the last wake")
			s.wake()
			s.wake()
			assert.Zero(t, slept(-1), "a wake ends the next sleep")
			assert.Equal(t, time.Second, slept(time.Second), "and only that")
			assert.Zero(t, slept(0))
		})
	}
}

func TestOnlyFurtherCallsAreSentAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sleeper
		first, feedFirst := wantRead(t, &s)
		second, feedSecond := wantRead(t, &s)
		for range 2 {
			time.AfterFunc(time.Second, feedFirst)
			require.Equal(t, []*call{first}, s.wait(-1))
			time.AfterFunc(time.Second, feedSecond)
			require.Equal(t, []*call{second}, s.wait(-1))
		}
		assert.Nil(t, first.errand)
	})
}

func TestALoopThatNeverSleepsStillReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sleeper
		c, feed := wantRead(t, &s)
		s.wake()
		require.Empty(t, s.wait(-1))
		feed()
		synctest.Wait()
		assert.Equal(t, []*call{c}, s.wait(0))
	})
}
