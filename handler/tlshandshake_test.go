package handler_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func TestTLSNegotiatesAndResumes(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		ca, loop := testcert.New(t), looptest.NewLoop(t)
		client, server := ca.Client(), ca.Server()
		client.MaxVersion, client.Certificates = version, server.Certificates
		client.NextProtos, server.NextProtos = []string{"a", "b"}, []string{"b"}
		client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		server.ClientAuth = tls.RequireAndVerifyClientCert
		for _, resumed := range []bool{false, true} {
			p := pairOf(loop, newTLS(t, client), newTLS(t, server)).shake()
			require.Len(t, p.server.events, 1)
			state := p.server.events[0].(handler.TLSEstablished).State
			assert.Equal(t, version, state.Version)
			assert.Equal(t, "localhost", state.ServerName)
			assert.Equal(t, "b", state.NegotiatedProtocol)
			assert.Len(t, state.VerifiedChains, 1)
			assert.Equal(t, resumed, state.DidResume)
			state, err := p.client.handshake().Wait(context.Background())
			require.NoError(t, err)
			assert.Equal(t, resumed, state.DidResume)
		}
	}
}

func TestTLSClientVerifiesTheHostItIsGiven(t *testing.T) {
	ca := testcert.New(t, "a.test")
	client, server := newTLS(t, &tls.Config{RootCAs: ca.Pool}), newTLS(t, ca.Server())
	for host, failure := range map[string]string{
		"a.test": "", "a.test:443": "", "[::1]:443": "", "::1": "", "b.test": "not b.test", "": "ServerName",
	} {
		loop := looptest.NewLoop(t, quiet)
		p := &pair{loop, newEnd(loop, client.Client(host)), newEnd(loop, server.Server()), 1 << 10}
		p.until(func() bool { return done(p.client.handshake()) })
		if err := outcome(t, p.client.handshake()); failure == "" {
			assert.NoError(t, err, host)
		} else {
			assert.ErrorContains(t, err, failure)
		}
	}
}

func TestTLSSendsWhatWasWrittenBeforeTheHandshake(t *testing.T) {
	p := newPair(t)
	early := noise(200 << 10)
	require.NoError(t, p.client.Write("first"))
	sent := p.client.Send(early)
	p.client.Close()
	assert.False(t, done(sent))
	p.until(func() bool { return p.server.eofs == 1 })
	requireSame(t, append([]byte("first"), early...), p.server.data)
	assert.NoError(t, outcome(t, sent))
}

func TestTLSFailedHandshakeFailsWritesAndAlertsThePeer(t *testing.T) {
	loop := looptest.NewLoop(t, quiet)
	p := pairOf(loop, newTLS(t, testcert.New(t).Client()), newTLS(t, testcert.New(t).Server()))
	sent := p.client.Send("secret")
	p.shake()
	loop.Advance(second)
	var unverified *tls.CertificateVerificationError
	assert.ErrorAs(t, outcome(t, sent), &unverified)
	assert.ErrorAs(t, outcome(t, p.client.Closed()), &unverified)
	assert.Len(t, p.client.errs, 1)
	assert.ErrorContains(t, outcome(t, p.server.Closed()), "bad certificate")
	assert.Empty(t, p.client.Output())
	assert.Empty(t, p.server.events)
}

func TestTLSHandshakeProceedsByteByByteUnderAPause(t *testing.T) {
	p := newPair(t)
	p.piece = 1
	resume := p.server.Pause()
	require.NoError(t, p.client.Write("held back"))
	p.shake()
	assert.NoError(t, outcome(t, p.server.handshake()))
	assert.Empty(t, p.server.data)
	assert.False(t, p.server.Reading())
	resume()
	p.carry()
	assert.Equal(t, "held back", string(p.server.data))
}

// batchEnd calls a function at the end of each batch of reads.
type batchEnd func()

func (f batchEnd) OnReadComplete(*core.Context) { f() }

func TestTLSDeliversDataAndFINThatOvertakeTheHandshake(t *testing.T) {
	ca, loop := testcert.New(t), looptest.NewLoop(t)
	config, proceed := ca.Server(), make(chan struct{})
	client := ca.Client()
	client.Certificates, config.ClientAuth = config.Certificates, tls.RequireAnyClientCert
	config.VerifyConnection = func(tls.ConnectionState) error { <-proceed; return nil }
	p := pairOf(loop, newTLS(t, client), newTLS(t, config))
	var batched string
	require.NoError(t, p.server.Pipeline().Add(batchEnd(func() { batched = string(p.server.data) })))
	require.NoError(t, p.client.Write("all at once"))
	p.client.CloseWrite()
	p.until(p.client.OutputEnded)
	p.carry()
	p.server.FeedEOF()
	close(proceed)
	loop.Await(func() bool { return p.server.eofs == 1 })
	assert.Equal(t, "all at once", batched)
	assert.NoError(t, p.server.Err())
}

func TestTLSEndsAHandshakeThatCannotFinish(t *testing.T) {
	hello := func(p *pair) {
		p.server.Feed([]byte(awaitOutput(p.client.Channel, 1)))
		awaitOutput(p.server.Channel, 1)
	}
	for name, test := range map[string]struct {
		act  func(*pair)
		want string
	}{
		"silence":             {func(p *pair) { p.loop.Advance(3 * second) }, "timed out after 3s"},
		"silence after hello": {func(p *pair) { hello(p); p.loop.Advance(3 * second) }, "timed out after 3s"},
		"FIN":                 {func(p *pair) { p.server.FeedEOF() }, "unexpected EOF"},
		"FIN after hello":     {func(p *pair) { hello(p); p.server.FeedEOF() }, "unexpected EOF"},
		"reset":               {func(p *pair) { hello(p); p.server.FeedError(errors.New("reset")) }, "reset"},
		"plaintext":           {func(p *pair) { p.server.FeedString("GET / HTTP/1.1\r\n") }, "does not look like a TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			p := newPair(t, handler.WithHandshakeTimeout(3*second))
			test.act(p)
			awaitClosed(p.server.Channel)
			assert.ErrorContains(t, p.server.Err(), test.want)
			assert.ErrorContains(t, outcome(t, p.server.handshake()), test.want)
			p.client.Abort(nil)
			p.loop.Run()
		})
	}
}

func TestTLSCloseDoesNotWaitForASilentPeer(t *testing.T) {
	p := newPair(t)
	p.server.Close()
	p.loop.Advance(second)
	assert.NoError(t, outcome(t, p.server.Closed()))
	assert.ErrorIs(t, outcome(t, p.server.handshake()), net.ErrClosed)
}

// blockedConfig has each handshake wait in a callback for proceed or its context.
func blockedConfig(ca *testcert.Authority, inside *atomic.Int32, proceed <-chan struct{}) *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		inside.Add(1)
		defer inside.Add(-1)
		select {
		case <-proceed:
		case <-hello.Context().Done():
		}
		return &ca.Certificate, nil
	}}
}

func TestTLSBoundsHandshakesThatRun(t *testing.T) {
	ca, loop := testcert.New(t), looptest.NewLoop(t)
	var inside atomic.Int32
	proceed := make(chan struct{})
	client, server := newTLS(t, ca.Client()), newTLS(t, blockedConfig(ca, &inside, proceed), handler.WithMaxHandshakes(2))
	var pairs []*pair
	for range 6 {
		p := pairOf(loop, client, server)
		p.server.Feed([]byte(awaitOutput(p.client.Channel, 1)))
		pairs = append(pairs, p)
	}
	loop.Await(func() bool { return inside.Load() >= 2 })
	// A whole handshake elsewhere gives a third the time to get in, if it could.
	pairOf(loop, client, newTLS(t, ca.Server())).shake()
	assert.EqualValues(t, 2, inside.Load())
	pairs[0].server.Abort(nil) // in the callback
	pairs[5].server.Abort(nil) // waiting
	close(proceed)
	for _, p := range pairs[1:5] {
		assert.NoError(t, outcome(t, p.shake().server.handshake()))
	}
}

func TestTLSSilentPeersKeepNobodyOut(t *testing.T) {
	ca, loop := testcert.New(t), looptest.NewLoop(t)
	client, server := newTLS(t, ca.Client()), newTLS(t, ca.Server(), handler.WithMaxHandshakes(1))
	goroutines := goleak.IgnoreCurrent()
	newEnd(loop, server.Server())
	newEnd(loop, server.Server()).FeedString("\x16\x03\x01\x02\x00part of a hello")
	goleak.VerifyNone(t, goroutines)
	for range 3 {
		p := pairOf(loop, client, server)
		p.server.Feed([]byte(awaitOutput(p.client.Channel, 1)))
	}
	assert.NoError(t, outcome(t, pairOf(loop, client, server).shake().server.handshake()))
}

func TestTLSStopsReadingWhileACallbackBlocks(t *testing.T) {
	ca, loop := testcert.New(t), looptest.NewLoop(t)
	var inside atomic.Int32
	p := pairOf(loop, newTLS(t, ca.Client()), newTLS(t, blockedConfig(ca, &inside, nil)))
	p.until(func() bool { return inside.Load() == 1 })
	assert.True(t, p.server.Reading())
	p.server.Feed(noise(32 << 10))
	assert.False(t, p.server.Reading())
	p.server.Abort(nil)
	loop.Await(func() bool { return inside.Load() == 0 })
}

func TestTLSPanicInACallbackCostsOneChannel(t *testing.T) {
	ca, loop := testcert.New(t), looptest.NewLoop(t, quiet)
	var calls atomic.Int32
	server := newTLS(t, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if calls.Add(1) == 1 {
			panic("boom")
		}
		return &ca.Certificate, nil
	}}, handler.WithMaxHandshakes(1))
	p := pairOf(loop, newTLS(t, ca.Client()), server)
	p.until(func() bool { return p.server.Err() != nil })
	var panicked *core.PanicError
	assert.ErrorAs(t, p.server.Err(), &panicked)
	assert.NoError(t, outcome(t, pairOf(loop, newTLS(t, ca.Client()), server).shake().server.handshake()))
}

func TestTLSRemovalSendsNothingInTheClear(t *testing.T) {
	secure := newTLS(t, testcert.New(t).Server()).Server()
	ch := looptest.NewChannel(t, secure)
	sent := ch.Send(noise(20 << 10))
	ch.Pipeline().Context(secure).Remove()
	assert.Empty(t, ch.Output())
	assert.ErrorContains(t, outcome(t, sent), "removed")
}

func TestTLSRefusesBadArguments(t *testing.T) {
	_, err := handler.NewTLS(&tls.Config{Renegotiation: tls.RenegotiateOnceAsClient})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	for name, option := range map[string]handler.TLSOption{
		"WithMaxHandshakes":    handler.WithMaxHandshakes(0),
		"WithHandshakeTimeout": handler.WithHandshakeTimeout(-1),
		"WithCloseNotifyWait":  handler.WithCloseNotifyWait(0),
	} {
		_, err := handler.NewTLS(nil, option)
		assert.ErrorContains(t, err, name)
	}
	ch := looptest.NewChannel(t)
	missing := handler.TLSHandshake(ch.Channel)
	ch.Loop().Run()
	assert.ErrorContains(t, outcome(t, missing), "no TLS handler")
}
