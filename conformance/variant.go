package conformance

// This file owns the variants: the settings, other than the plain one, in which
// a case runs again. The fixtures build each connection as the trial's variant
// says, so a case is written once.

import (
	"crypto/tls"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
)

// A variant is a set of the differences below. Zero is the plain setting.
type variant uint8

const (
	// overTLS puts a TLS handler at the head, and has peers use crypto/tls.
	overTLS variant = 1 << iota
	// behindCodec frames every message with a length field, at both ends.
	behindCodec
	// throughOffload has an executor do the echoing, or else drop the input.
	throughOffload
	// defaultBuffers leaves the size of a channel's socket buffers to the kernel
	// and turns scribbling off, as in a program that sets no option.
	defaultBuffers

	anyVariant = overTLS | behindCodec | throughOffload | defaultBuffers
)

var variants = []variant{defaultBuffers, overTLS, overTLS | defaultBuffers, behindCodec, throughOffload, anyVariant}

func (v variant) names() (names []string) {
	for bit, name := range []string{"TLS", "Codec", "Offload", "DefaultBuffers"} {
		if v&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// varied has the cases of some rules run in every variant that they do not exclude.
func varied(lists ...[]rule) []rule {
	rules := slices.Concat(lists...)
	for _, r := range rules {
		for i, c := range r.cases {
			r.cases[i] = c.varied()
		}
	}
	return rules
}

func (c testCase) varied() testCase {
	c.varies = true
	return c
}

// except keeps the case out of the variants with any of these differences.
func (c testCase) except(differences variant) testCase {
	c.excluded |= differences
	return c
}

// always has the case run in this variant even in the short suite.
func (c testCase) always(v variant) testCase {
	c.favourite = v
	return c.varied()
}

// variantShare is how many of a case's variants there are for each one that the
// short suite runs.
const variantShare = 24

// settings returns the variants to run the case in, with the plain one first.
// The short suite's share of them depends on the transport's name, so that
// several transports cover more between them.
func (c testCase) settings(info core.TransportInfo) []variant {
	if c.slow && !testenv.Long() {
		return nil
	}
	chosen := []variant{0}
	for _, v := range variants {
		fits := c.varies && v&c.excluded == 0 && (v&defaultBuffers == 0 || info.Lacks&core.CapOSSockets == 0)
		drawn := crc32.ChecksumIEEE(append([]byte{byte(v)}, info.Name+c.name...))%variantShare == 0
		if fits && (testenv.Long() || drawn || v == c.favourite) {
			chosen = append(chosen, v)
		}
	}
	return chosen
}

// layers are what the connections of one trial share.
type layers struct {
	serverConfig, clientConfig *tls.Config
	server, client             *handler.TLS
	offloader                  *handler.Offloader
}

func (x *trial) in(v variant) bool { return x.variant&v != 0 }

// enter puts the trial in a variant. It comes before any group is made, since
// the executors must outlive the channels.
func (x *trial) enter(v variant) {
	x.variant |= v
	if v&overTLS != 0 {
		ca := testcert.New(x.test())
		x.serverConfig, x.clientConfig = ca.Server(), ca.Client()
		// A peer that closed with a ticket unread would reset the connection.
		x.serverConfig.SessionTicketsDisabled = true
		x.clientConfig.CurvePreferences = []tls.CurveID{tls.X25519} // the quickest
		x.server, x.client = x.newTLS(x.serverConfig), x.newTLS(x.clientConfig)
	}
	if v&throughOffload != 0 {
		x.offloader = x.newOffloader()
	}
}

// flood is well over what a connection holds in the trial's variant. Linux lets
// a send buffer grow to 4 MiB.
func (x *trial) flood() int {
	if x.in(defaultBuffers) {
		return 3 * flood
	}
	return flood
}

func (x *trial) deluge() int { return 2 * x.flood() }

// A side says which end of a connection something is.
type side bool

const (
	asServer side = false
	asClient side = true
)

var frameLength = codec.LengthField{Width: 4}

// layered returns an initializer that puts the variant's handlers around those
// of initialize.
func (x *trial) layered(s side, initialize core.Initializer) core.Initializer {
	return func(ch *core.Channel) error {
		var below []core.Handler
		switch {
		case x.in(overTLS) && s == asClient:
			below = append(below, x.client.Client("localhost"))
		case x.in(overTLS):
			below = append(below, x.server.Server())
		}
		if x.in(behindCodec) {
			below = append(below, codec.LengthFieldDecoder(maxPayload, frameLength), codec.LengthFieldEncoder(frameLength))
		}
		if err := ch.Pipeline().Add(below...); err != nil {
			return err
		}
		if err := initialize(ch); err != nil || !x.in(throughOffload) {
			return err
		}
		return x.offloadInput(ch.Pipeline())
	}
}

// offloadInput replaces the pipeline's echo handler with one that echoes from an executor.
// If there is none, it adds a handler that discards the input on an executor.
func (x *trial) offloadInput(p *core.Pipeline) error {
	echoing := p.Context(echo())
	work := handler.Offload(x.offloader, func(ch *core.Channel, in *core.Buffer) error {
		if echoing != nil {
			_ = ch.Write(in) // the plain echo also drops what a closing channel refuses
		}
		return nil
	})
	if echoing != nil {
		return echoing.Replace(work)
	}
	return p.Add(work)
}

// awaitLayers waits until a channel's handshake, if it has one, is over.
func (x *trial) awaitLayers(ch *core.Channel) {
	if x.in(overTLS) {
		// A case may close its channel at any point, so failure is for the case to judge.
		_, _ = outcome(x, handler.TLSHandshake(ch), "the channel's handshake")
	}
}

// layeredPeer returns a peer that speaks the variant's protocols over raw.
func (x *trial) layeredPeer(s side, raw net.Conn) *peer {
	p := x.newPeer(raw)
	if x.in(overTLS) {
		secure := tls.Server(raw, x.serverConfig)
		if s == asClient {
			secure = tls.Client(raw, x.clientConfig)
		}
		p = &peer{tlsStream{x.secured(p, secure).Conn.(*tls.Conn)}, x}
	}
	if x.in(behindCodec) {
		p = &peer{&framedStream{Conn: p.Conn}, x}
	}
	return p
}

type halfCloser interface{ CloseWrite() error }

// tlsStream follows close_notify with FIN, as Gyre does.
type tlsStream struct{ *tls.Conn }

func (s tlsStream) CloseWrite() error {
	if err := s.Conn.CloseWrite(); err != nil {
		return err
	}
	// The channel may have answered close_notify by closing already.
	_ = s.NetConn().(halfCloser).CloseWrite()
	return nil
}

func (s tlsStream) Close() error {
	_ = s.Conn.CloseWrite() // it fails if the channel has closed first
	return s.NetConn().Close()
}

// framedStream carries a stream in frames that have a length field.
type framedStream struct {
	net.Conn
	header []byte // the part of the next one that has been read
	left   int    // bytes of the current frame that are unread
}

// peerFrame is the most that a peer puts in a frame. No buffer's size is a
// multiple of it, so frames straddle reads.
const peerFrame = 49_999

func (s *framedStream) Write(p []byte) (written int, _ error) {
	for body := range slices.Chunk(p, peerFrame) {
		if _, err := s.Conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)); err != nil {
			return written, err
		}
		written += len(body)
	}
	return written, nil
}

func (s *framedStream) Read(p []byte) (int, error) {
	for s.left == 0 {
		missing := make([]byte, frameLength.Width-len(s.header))
		n, err := io.ReadFull(s.Conn, missing)
		if s.header = append(s.header, missing[:n]...); err != nil {
			return 0, err
		}
		s.header, s.left = nil, int(binary.BigEndian.Uint32(s.header))
	}
	n, err := s.Conn.Read(p[:min(len(p), s.left)])
	if s.left -= n; err == io.EOF && s.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (s *framedStream) CloseWrite() error { return s.Conn.(halfCloser).CloseWrite() }

// newOffloader returns an Offloader with an executor group of its own. Call it
// before making the channels' group, which must end first.
func (x *trial) newOffloader(options ...handler.OffloadOption) *handler.Offloader {
	executors, err := core.NewExecutorGroup(core.WithLoops(2), core.WithLogger(x.log.logger()))
	require.NoError(x, err)
	x.cleanup(func() { x.stop(executors) })
	offloader, err := handler.NewOffloader(executors, options...)
	require.NoError(x, err)
	return offloader
}
