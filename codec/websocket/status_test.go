package websocket_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

func TestErrorsMatchThoseOfOtherCodecs(t *testing.T) {
	assert.ErrorIs(t, websocket.ErrProtocol, codec.ErrMalformed)
	assert.ErrorIs(t, websocket.ErrInvalidData, codec.ErrMalformed)
	assert.NotErrorIs(t, websocket.ErrInvalidData, websocket.ErrProtocol)
	assert.ErrorIs(t, websocket.ErrTooBig, codec.ErrFrameTooLong)
	assert.ErrorIs(t, websocket.ErrTimeout, os.ErrDeadlineExceeded)
}

func TestDialSaysThatAnAddressLacksItsScheme(t *testing.T) {
	group := must(core.NewGroup(transport.Default(), core.WithLoops(1)))
	_, err := websocket.Dial(t.Context(), group, "127.0.0.1:0/chat", nil)
	assert.ErrorContains(t, err, "must start with ws://")
	assert.NoError(t, group.Shutdown(t.Context()))
}
