package handler_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// recordOverhead is what TLS 1.3 adds to a record.
const recordOverhead = 22

func TestTLSCarriesAnyWritesInAnyPieces(t *testing.T) {
	p, source := newPair(t).shake(), noise(150<<10)
	sizes := rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(16380, 16390), rapid.IntRange(0, len(source)))
	rapid.Check(t, func(r *rapid.T) {
		var want []byte
		for _, size := range rapid.SliceOfN(sizes, 1, 5).Draw(r, "writes") {
			want = append(want, source[:size]...)
			require.NoError(r, p.client.Write(source[:size]))
		}
		p.server.data = nil
		for wire := p.client.Output(); len(wire) > 0; {
			n := min(len(wire), rapid.OneOf(rapid.IntRange(1, 7), rapid.IntRange(1, 70000)).Draw(r, "read"))
			p.server.Feed(wire[:n])
			wire = wire[n:]
		}
		require.True(r, slices.Equal(want, p.server.data))
		require.False(r, handler.HoldsBuffer(p.client.secure) || handler.HoldsBuffer(p.server.secure))
	})
}

func TestTLSGathersSmallWritesIntoARecord(t *testing.T) {
	p := newPair(t).shake()
	for range 100 {
		require.NoError(t, p.client.Write("x"))
	}
	assert.Len(t, p.client.Output(), 100+recordOverhead)
}

func TestTLSNeedsNoGoroutineAfterTheHandshake(t *testing.T) {
	before := goleak.IgnoreCurrent()
	p := newPair(t).shake()
	goleak.VerifyNone(t, before)
	assert.True(t, p.server.Active())
}

func TestTLSHoldsRecordsAndEOFDuringAPause(t *testing.T) {
	p := newPair(t).shake()
	var resume func()
	first := p.server.Pipeline().Context(p.server.witness)
	require.NoError(t, first.AddBefore(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		resume = c.Channel().Pause()
		c.FireRead(in)
	})))
	for _, record := range []string{"a", "b", "c"} {
		p.client.Send(record)
	}
	p.client.CloseWrite()
	p.carry()
	p.server.FeedEOF()
	for _, want := range []string{"a", "ab", "abc"} {
		assert.Equal(t, want, string(p.server.data))
		assert.Zero(t, p.server.eofs)
		resume()
		p.loop.Run()
	}
	assert.Equal(t, 1, p.server.eofs)
	assert.NoError(t, p.server.Err())
	assert.False(t, handler.HoldsBuffer(p.server.secure))
}

func TestTLSFuturesAndWatermarksFollowTheCiphertext(t *testing.T) {
	p := newPair(t).shake()
	p.client.LimitOutput(4 + recordOverhead - 1)
	small, large := p.client.Send("tiny"), p.client.Send(noise(100<<10))
	p.loop.Run()
	assert.False(t, done(small))
	assert.False(t, p.client.Writable())
	p.client.LimitOutput(1)
	assert.NoError(t, outcome(t, small))
	assert.False(t, done(large))
	p.client.LimitOutput(-1)
	assert.NoError(t, outcome(t, large))
	assert.True(t, p.client.Writable())
	assert.ErrorContains(t, outcome(t, p.client.Send(42)), "type int")
}

func TestTLSCloseNotifyIsOneEOFAndHalfCloses(t *testing.T) {
	p := newPair(t).shake()
	p.client.CloseWrite()
	p.carry()
	assert.Equal(t, 1, p.server.eofs, "with TCP still open")
	p.server.FeedString("junk")
	p.server.FeedEOF()
	require.NoError(t, p.server.Write("answer"))
	p.server.CloseWrite()
	p.carry()
	p.loop.Advance(second)
	assert.Equal(t, 1, p.server.eofs)
	assert.Equal(t, "answer", string(p.client.data))
	assert.NoError(t, outcome(t, p.server.Closed()))
	assert.NoError(t, outcome(t, p.client.Closed()))
}

func TestTLSBareFINIsTruncation(t *testing.T) {
	optional := []handler.TLSOption{handler.WithOptionalCloseNotify()}
	for _, test := range []struct {
		options   []handler.TLSOption
		missing   int
		truncated bool
	}{{nil, 0, true}, {nil, 1, true}, {optional, 0, false}, {optional, 1, true}, {optional, 4 + recordOverhead - 2, true}} {
		p := newPair(t, test.options...).shake()
		require.NoError(t, p.client.Write("data"))
		wire := p.client.Output()
		p.server.Feed(wire[:len(wire)-test.missing])
		p.server.FeedEOF()
		if test.truncated {
			assert.ErrorIs(t, outcome(t, p.server.Closed()), handler.ErrTLSTruncated)
			assert.ErrorIs(t, p.server.Err(), io.ErrUnexpectedEOF)
			assert.Len(t, p.server.errs, 1)
			assert.Zero(t, p.server.eofs)
		} else {
			assert.NoError(t, p.server.Err())
			assert.Equal(t, 1, p.server.eofs)
		}
	}
}

// framed stands for a protocol that marks the ends of its own messages.
type framed struct{}

func (framed) OnEvent(c *core.Context, event any) {
	if fin, ok := event.(*handler.TLSBareFIN); ok {
		c.SetHeld(true)
		fin.Accept()
	}
}

func TestTLSAnswersAfterABareFINThatWasAccepted(t *testing.T) {
	for missing, want := range []error{nil, handler.ErrTLSTruncated} {
		p := newPair(t).shake()
		require.NoError(t, p.server.Pipeline().Context(p.server.witness).AddBefore(framed{}))
		require.NoError(t, p.client.Write("question"))
		wire := p.client.Output()
		p.server.Feed(wire[:len(wire)-missing])
		p.server.FeedEOF()
		require.ErrorIs(t, p.server.Err(), want)
		if want == nil {
			require.NoError(t, p.server.Write("answer"))
			p.carry()
			assert.Equal(t, 1, p.server.eofs)
			assert.Equal(t, "answer", string(p.client.data))
		}
	}
}

func TestTLSCorruptRecordClosesWithAnAlert(t *testing.T) {
	p := newPair(t).shake()
	p.client.Send("good")
	p.client.Send("bad")
	wire := p.client.Output()
	wire[len(wire)-1] ^= 1
	p.server.Feed(wire)
	p.carry()
	assert.Equal(t, "good", string(p.server.data))
	assert.ErrorContains(t, p.server.Err(), "local error: tls: bad record MAC")
	assert.ErrorContains(t, p.client.Err(), "remote error: tls: bad record MAC")
}

func TestTLSHandlersFailureIsNoCleanEnd(t *testing.T) {
	p := newPair(t).shake()
	require.NoError(t, p.server.Pipeline().Context(p.server.witness).AddBefore(core.OnMessage(func(c *core.Context, in *core.Buffer) {
		c.Write("half an answer")
		panic("boom")
	})))
	p.client.Send("x")
	p.carry()
	p.client.FeedEOF()
	assert.Equal(t, "half an answer", string(p.client.data))
	assert.ErrorIs(t, p.client.Err(), handler.ErrTLSTruncated)
}

func TestTLSCloseGivesUpOnAPeerThatNeverReads(t *testing.T) {
	p := newPair(t).shake()
	p.server.LimitOutput(0)
	p.server.Close()
	p.loop.Advance(29 * second)
	assert.True(t, p.server.Active())
	p.loop.Advance(3 * second)
	assert.ErrorIs(t, outcome(t, p.server.Closed()), core.ErrStalled)
}

func TestTLSCloseCanWaitForThePeersNotify(t *testing.T) {
	for _, answers := range []bool{true, false} {
		p := newPair(t, handler.WithCloseNotifyWait(5*second)).shake()
		p.server.Pause()
		c := p.server.Pipeline().Context(p.server.witness)
		c.Close()
		late := c.Send("late")
		p.client.Send("discarded")
		p.carry()
		p.loop.Advance(5*second - 1)
		assert.Equal(t, 1, p.client.eofs)
		assert.False(t, p.server.OutputEnded())
		if answers {
			p.client.Close()
			p.carry()
		} else {
			p.loop.Advance(1)
		}
		assert.True(t, p.server.OutputEnded())
		p.server.FeedEOF()
		assert.NoError(t, outcome(t, p.server.Closed()))
		assert.ErrorIs(t, outcome(t, late), net.ErrClosed)
		assert.Empty(t, p.server.data)
	}
}

func tempFile(t *testing.T, content []byte) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "content"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.Write(content)
	require.NoError(t, err)
	return file
}

func TestTLSCopiesAFileInOrderAndInPieces(t *testing.T) {
	p, content := newPair(t), noise(1<<20)
	file := tempFile(t, content)
	require.NoError(t, p.server.Write("head"))
	first := p.server.Send(core.FileRegion{File: file, Offset: 3, Length: 900 << 10})
	require.NoError(t, p.server.Write(content[:100<<10]))
	second := p.server.Send(core.FileRegion{File: file, Length: 5})
	p.server.Close()
	p.server.LimitOutput(200 << 10)
	p.shake()
	assert.False(t, done(first))
	assert.Less(t, p.server.Backlog(), int64(170<<10), "the queued write and one piece")
	p.server.LimitOutput(-1)
	p.carry()
	requireSame(t, slices.Concat([]byte("head"), content[3:3+900<<10], content[:100<<10], content[:5]), p.client.data)
	assert.NoError(t, outcome(t, first))
	assert.NoError(t, outcome(t, second))
	assert.Equal(t, 1, p.client.eofs)
}

func TestTLSFileThatCannotBeSentFailsItsFuture(t *testing.T) {
	p, file := newPair(t).shake(), tempFile(t, noise(300<<10))
	assert.ErrorContains(t, outcome(t, p.server.Send(core.FileRegion{File: file, Length: 1 << 20})), "do not lie within")
	p.server.LimitOutput(0)
	sent := p.server.Send(core.FileRegion{File: file, Length: 300 << 10})
	require.NoError(t, file.Truncate(100<<10))
	p.server.LimitOutput(-1)
	assert.ErrorIs(t, outcome(t, sent), io.ErrUnexpectedEOF)
	assert.False(t, p.server.Active())
}
