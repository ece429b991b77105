package conformance

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
)

func tlsRules() []rule {
	return []rule{
		must("TLS works against package crypto/tls, as server and as client, with SNI, ALPN, client certificates, large certificates and resumption.",
			by("Server", tlsServer), by("Client", tlsClient), by("Resumption", tlsResumption)),
		must("What is written before the handshake is sent after it, and fails if the handshake does.",
			by("Greeting", tlsGreeting), by("HandshakeFails", tlsHandshakeFails), by("HandshakeTimeout", tlsHandshakeTimeout)),
		must("A paused channel completes its handshake, however the ciphertext is cut. Pauses, watermarks and write futures hold through TLS.",
			by("Paused", tlsWhilePaused), by("Backpressure", tlsBackpressure)),
		must("close_notify is one clean EOF, even with TCP left open. A FIN without it is `ErrTLSTruncated`. A close towards a peer that never reads ends at its timeout.",
			by("CloseNotify", tlsCloseNotify), by("Truncation", tlsTruncation), by("CloseTimeout", tlsCloseTimeout)),
		must("STARTTLS secures a channel in mid-stream.",
			by("StartTLS", startTLS)),
		must("A file region is encrypted like any other write.",
			by("File", tlsFile)),
	}
}

func (x *trial) newTLS(config *tls.Config, options ...handler.TLSOption) *handler.TLS {
	secure, err := handler.NewTLS(config, options...)
	require.NoError(x, err)
	return secure
}

// secured returns a peer that speaks TLS over raw. It leaves closing to raw,
// since sending close_notify could block.
func (x *trial) secured(raw *peer, conn *tls.Conn) *peer {
	require.NoError(x, raw.SetDeadline(x.deadline()))
	require.NoError(x, conn.Handshake(), "expected the peer's handshake to succeed")
	return &peer{conn, x}
}

// acceptTLS returns a probe behind a TLS server, and its far end above and below TLS.
func (x *trial) acceptTLS(initialize core.Initializer, options ...core.ChannelOption) (app *probe, far, raw *peer) {
	ca := testcert.New(x.test())
	secure := x.newTLS(ca.Server())
	app = x.newProbe()
	_, raw = x.accept(x.group(), func(ch *core.Channel) error {
		if err := ch.Pipeline().Add(secure.Server()); err != nil {
			return err
		}
		return app.before(initialize)(ch)
	}, options...)
	return app, x.secured(raw, tls.Client(raw.Conn, ca.Client())), raw
}

// mutualConfigs ask for a name, a protocol and a client's certificate. The
// certificate takes more than one record.
func (x *trial) mutualConfigs() (server, client *tls.Config) {
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprintf("a-name-to-make-the-certificate-large-%d.test", i))
	}
	ca := testcert.New(x.test(), names...)
	server, client = ca.Server(), ca.Client()
	server.NextProtos, client.NextProtos = []string{"gyre"}, []string{"other", "gyre"}
	server.ClientAuth, client.Certificates = tls.RequireAndVerifyClientCert, server.Certificates
	return server, client
}

func (x *trial) checkMutualHandshake(ch *core.Channel) {
	state := success(x, handler.TLSHandshake(ch), "the handshake")
	require.Equal(x, "localhost", state.ServerName)
	require.Equal(x, "gyre", state.NegotiatedProtocol)
	require.NotEmpty(x, state.VerifiedChains, "expected the peer's certificate to be verified")
}

func tlsServer(x *trial) {
	server, client := x.mutualConfigs()
	near, raw := x.accept(x.group(), with(x.newTLS(server).Server(), echo()))
	far := x.secured(raw, tls.Client(raw.Conn, client))
	x.checkMutualHandshake(near.ch)
	x.converse(near, far)
}

func tlsClient(x *trial) {
	server, client := x.mutualConfigs()
	server.MaxVersion = tls.VersionTLS12
	near, raw := x.dial(x.group(), with(x.newTLS(client).Client("localhost"), echo()))
	far := x.secured(raw, tls.Server(raw.Conn, server))
	x.checkMutualHandshake(near.ch)
	x.converse(near, far)
}

func tlsResumption(x *trial) {
	ca := testcert.New(x.test())
	config := ca.Client()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	server, client := x.newTLS(ca.Server()), x.newTLS(config)
	g := x.group()
	s := x.serve(g, func(ch *core.Channel) error { return ch.Pipeline().Add(server.Server(), echo()) })
	for _, resumes := range []bool{false, true} {
		app := x.newProbe()
		x.dialTo(g, s.Addr(), with(client.Client("localhost"), app))
		app.write("hello")
		app.hear("hello")
		require.Equal(x, resumes, success(x, handler.TLSHandshake(app.ch), "the handshake").DidResume, "whether the session was resumed")
		success(x, app.ch.Close(), "the close")
	}
}

// greeter writes on active, before any handshake, and hands over the future.
func greeter() (core.Handler, <-chan *core.Future[struct{}]) {
	sent := make(chan *core.Future[struct{}], 1)
	return &hooks{active: func(c *core.Context) { sent <- c.Send("welcome") }}, sent
}

func tlsGreeting(x *trial) {
	greet, sent := greeter()
	_, far, _ := x.acceptTLS(with(greet))
	far.hear("welcome")
	success(x, receive(x, sent, "active"), "the write before the handshake")
}

// greetsInVain has a peer spoil the handshake, and returns the cause of the close.
func (x *trial) greetsInVain(spoil func(raw *peer), options ...handler.TLSOption) error {
	greet, sent := greeter()
	near, raw := x.accept(x.group(), with(x.newTLS(testcert.New(x.test()).Server(), options...).Server(), greet))
	spoil(raw)
	got, err := raw.rest()
	require.False(x, isTimeout(err), "expected the connection to be closed")
	require.NotContains(x, string(got), "welcome")
	raw.hangUp()
	_, err = outcome(x, receive(x, sent, "active"), "the write before the handshake")
	require.Error(x, err, "expected the write to fail with the handshake")
	_, cause := outcome(x, near.ch.Closed(), "the close")
	return cause
}

func tlsHandshakeFails(x *trial) {
	require.Error(x, x.greetsInVain(func(raw *peer) { raw.say("GET / HTTP/1.1\r\n\r\n") }))
}

func tlsHandshakeTimeout(x *trial) {
	require.ErrorIs(x, x.greetsInVain(func(*peer) {}, handler.WithHandshakeTimeout(5*time.Millisecond)), handler.ErrHandshakeTimeout)
}

// trickle writes what is small a byte at a time.
type trickle struct{ net.Conn }

func (t trickle) Write(p []byte) (int, error) {
	if len(p) > kib {
		return t.Conn.Write(p)
	}
	for i := range p {
		if _, err := t.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(p), nil
}

func tlsWhilePaused(x *trial) {
	ca := testcert.New(x.test())
	config := ca.Client()
	config.CurvePreferences = []tls.CurveID{tls.X25519} // for a small hello
	app := x.newProbe()
	stepper, resumes := x.stepper()
	initialize, resume := x.pausable(x.newTLS(ca.Server()).Server(), app, stepper)
	g := x.group()
	near, raw := x.accept(g, initialize)
	far := x.secured(raw, tls.Client(trickle{raw.Conn}, config))
	success(x, handler.TLSHandshake(near.ch), "the handshake of a paused channel")
	far.say("first")
	x.linger()
	require.Zero(x, app.count(read), "plaintext on a paused channel")
	resume()
	resume = receive(x, resumes, "plaintext after one resume")
	app.hear("first")

	sent := far.sendBehind(payload(flood))
	x.idles(g, "while a peer sends to a paused TLS channel")
	require.False(x, isDone(sent), "expected the peer's write to block")
	x.on(near.ch.Loop(), func() { near.ch.Pipeline().Context(stepper).Remove() })
	resume()
	app.expect(slices.Concat([]byte("first"), payload(flood)))
}

func tlsBackpressure(x *trial) {
	app, far, _ := x.acceptTLS(nil)
	sent := app.ch.Send(payload(flood))
	app.await(unwritable)
	x.staysPending(sent.Done(), "expected the future to wait for the ciphertext")
	far.expect(payload(flood))
	success(x, sent, "the write")
	app.awaitWritable()
}

func tlsCloseNotify(x *trial) {
	app, far, raw := x.acceptTLS(nil, core.WithHalfClose(true))
	far.say("question")
	far.closeWrite()
	app.await(eof)
	app.write("answer")
	app.ch.Close()
	far.hear("answer")
	far.expectEOF()
	raw.hangUp()
	app.closesCleanly()
	require.Equal(x, []event{active, read, eof, inactive}, app.life())
}

func tlsTruncation(x *trial) {
	app, far, raw := x.acceptTLS(nil)
	far.say("partial")
	raw.closeWrite()
	app.closesWith(handler.ErrTLSTruncated)
	app.hear("partial")
	require.Equal(x, []event{active, read, failed, inactive}, app.life())
}

func tlsCloseTimeout(x *trial) {
	app, _, _ := x.acceptTLS(nil, core.WithCloseTimeout(x.scaled(glance)))
	app.write(payload(flood))
	app.ch.Close()
	app.closesWith(core.ErrStalled)
}

func startTLS(x *trial) {
	ca := testcert.New(x.test())
	secure, decoder := x.newTLS(ca.Server()), codec.LineDecoder(kib)
	_, raw := x.accept(x.group(), with(decoder, &hooks{read: func(c *core.Context, line *core.Buffer) {
		c.Write("<" + line.String() + ">")
		if line.String() == "STARTTLS" {
			assert.NoError(x, c.Pipeline().Context(decoder).Replace(secure.Server(), codec.LineDecoder(kib)))
		}
	}}))
	raw.say("STARTTLS\n")
	raw.hear("<STARTTLS>")
	far := x.secured(raw, tls.Client(raw.Conn, ca.Client()))
	far.say("secret\n")
	far.hear("<secret>")
}

func tlsFile(x *trial) {
	app, far, _ := x.acceptTLS(nil)
	x.checkFileInOrder(app, far)
}
