package handler_test

import (
	"bytes"
	"crypto/tls"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func newTLS(t *testing.T, config *tls.Config, options ...handler.TLSOption) *handler.TLS {
	secure, err := handler.NewTLS(config, options...)
	require.NoError(t, err)
	return secure
}

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

// end is a TLS channel in memory.
type end struct {
	*looptest.Channel
	*witness
	secure core.Handler
}

func newEnd(loop *looptest.Loop, secure core.Handler, options ...core.ChannelOption) end {
	w := &witness{}
	return end{loop.NewChannel(pipeline(secure, w), options...), w, secure}
}

func (e end) handshake() *core.Future[tls.ConnectionState] {
	return handler.TLSHandshake(e.Channel.Channel)
}

// pair is two ends on one loop, between which the test carries the bytes.
type pair struct {
	loop           *looptest.Loop
	client, server end
	piece          int // the size of a read
}

// newPair gives options to the server.
func newPair(t *testing.T, options ...handler.TLSOption) *pair {
	ca := testcert.New(t)
	return pairOf(looptest.NewLoop(t, quiet), newTLS(t, ca.Client()), newTLS(t, ca.Server(), options...))
}

func pairOf(loop *looptest.Loop, client, server *handler.TLS) *pair {
	half := core.WithHalfClose(true)
	return &pair{loop, newEnd(loop, client.Client(""), half), newEnd(loop, server.Server(), half), 64 << 10}
}

func (p *pair) carry() {
	p.server.Feed(slices.Collect(slices.Chunk(p.client.Output(), p.piece))...)
	p.client.Feed(slices.Collect(slices.Chunk(p.server.Output(), p.piece))...)
}

func (p *pair) until(condition func() bool) {
	p.loop.Await(func() bool {
		p.carry()
		return condition()
	})
}

func (p *pair) shake() *pair {
	p.until(func() bool { return done(p.client.handshake()) && done(p.server.handshake()) })
	p.carry()
	return p
}

func requireSame(t *testing.T, want, got []byte) {
	t.Helper()
	require.Equal(t, len(want), len(got))
	require.True(t, bytes.Equal(want, got), "the bytes differ")
}
