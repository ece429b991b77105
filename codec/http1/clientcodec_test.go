package http1_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/looptest"
)

// headOf returns a request head with fields that are given as "Name: value".
func headOf(method string, length int64, fields ...string) *http1.RequestHead {
	head := &http1.RequestHead{Method: method, Target: "h:1", ContentLength: length}
	for _, field := range append(fields, "Host: h") {
		name, value, _ := strings.Cut(field, ": ")
		head.Header.Add(name, value)
	}
	return head
}

func upgradeHead(length int64) *http1.RequestHead {
	return headOf("POST", length, "Connection: Upgrade", "Upgrade: upper")
}

const switchResponse = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: upper\r\n\r\n"

// sendAll returns the error of the first message that fails.
func sendAll(t *testing.T, ch *looptest.Channel, messages ...any) error {
	for _, msg := range messages {
		sent := ch.Send(msg)
		ch.Loop().Run()
		if _, err := sent.Wait(t.Context()); err != nil {
			return err
		}
	}
	return nil
}

func TestClientCodecSendsNoRequestThatCannotBeAnswered(t *testing.T) {
	for name, first := range map[string]*http1.RequestHead{
		"behind CONNECT": headOf("CONNECT", 0), "behind an upgrade": upgradeHead(0), "behind close": headOf("GET", 0, "Connection: close"),
	} {
		ch := looptest.NewChannel(t, http1.ClientCodec())
		require.NoError(t, sendAll(t, ch, first, &http1.End{}))
		ch.Output()
		assert.ErrorIs(t, sendAll(t, ch, headOf("GET", 0)), http1.ErrInvalidMessage, name)
		assert.Empty(t, ch.Output(), name)
	}
	ch := looptest.NewChannel(t, http1.ClientCodec())
	assert.ErrorIs(t, sendAll(t, ch, headOf("CONNECT", -1)), http1.ErrInvalidMessage)

	ch = looptest.NewChannel(t, http1.ClientCodec())
	require.NoError(t, sendAll(t, ch, upgradeHead(0), &http1.End{}))
	ch.FeedString(okResponse)
	assert.NoError(t, sendAll(t, ch, headOf("GET", 0)), "the upgrade was declined")
}

func TestClientCodecTakesNoResponseAfterTheLast(t *testing.T) {
	last := strings.Replace(okResponse, "OK\r\n", "OK\r\nConnection: close\r\n", 1)
	outcome := looptest.CheckSplits(t, []byte(last+okResponse), decodeResponses("GET", "GET"))
	assert.Len(t, outcome.Messages, 1)
	require.Len(t, outcome.Errors, 1)
	assert.ErrorIs(t, outcome.Errors[0], codec.ErrMalformed)
}

// A goroutine writes a head and its End apart, so even a request with no body can be overtaken.
func TestClientCodecSwitchesOnlyOnceItsRequestHasEnded(t *testing.T) {
	for _, behind := range []string{"early", strings.Repeat("x", 100<<10)} {
		ch := looptest.NewChannel(t, http1.ClientCodec(), core.OnMessage(func(*core.Context, *http1.ResponseHead) {}), capitals)
		require.NoError(t, sendAll(t, ch, upgradeHead(-1)))
		ch.Output()
		ch.FeedString(switchResponse + behind)
		assert.Equal(t, len(behind) < 100, ch.Reading())
		ch.FeedEOF()
		require.NoError(t, sendAll(t, ch, "body", &http1.End{}))
		assert.True(t, string(ch.Output()) == "4\r\nbody\r\n0\r\n\r\n"+strings.ToUpper(behind))
		assert.True(t, ch.OutputEnded())
		assert.NoError(t, ch.Err())
	}
}

func TestACodecServesOnePipeline(t *testing.T) {
	for _, shared := range []core.Handler{http1.ClientCodec(), http1.ServerCodec()} {
		log := &logbook{}
		loop := looptest.NewLoop(t, log.option())
		add := func(ch *core.Channel) error { return ch.Pipeline().Add(shared) }
		first, second := loop.NewChannel(add), loop.NewChannel(add)
		assert.True(t, first.Active())
		assert.ErrorContains(t, second.Err(), "added twice")
		assert.Contains(t, log.String(), "added twice")
	}
}
