package proxyprotocol

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	balancer = "10.0.0.7:40000"
	line     = "PROXY TCP4 198.51.100.7 203.0.113.1 50000 443\r\n"
)

func tcp(address string) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))
}

func binaryHeader(t testing.TB, client, asked net.Addr, fields ...proxyproto.TLV) string {
	header := proxyproto.HeaderProxyFromAddrs(2, client, asked)
	require.NoError(t, header.SetTLVs(fields))
	raw, err := header.Format()
	require.NoError(t, err)
	return string(raw)
}

// greeter writes the addresses that it finds when it becomes active.
type greeter struct{}

func (greeter) OnActive(c *core.Context) {
	c.Write(fmt.Sprint(c.Channel().RemoteAddr(), " ", c.Channel().LocalAddr()))
}

// from returns the initializer of a channel that seems to come from peer.
func from(t testing.TB, peer string, options ...Option) core.Initializer {
	receiver, err := NewReceiver([]string{"10.0.0.0/8"}, options...)
	require.NoError(t, err)
	return func(ch *core.Channel) error {
		ch.SetAddrs(tcp("10.0.0.1:80"), tcp(peer))
		return ch.Pipeline().Add(receiver.Handler(), greeter{}, codec.LineDecoder(200))
	}
}

func TestHeadersAreReadHoweverTheyAreSplit(t *testing.T) {
	const own = balancer + " 10.0.0.1:80"
	local := string(proxyproto.SIGV2) + "\x20"
	name := proxyproto.TLV{Type: proxyproto.PP2_TYPE_AUTHORITY, Value: []byte("example.com")}
	datagrams := &net.UDPAddr{IP: net.IPv4(198, 51, 100, 7), Port: 53}
	for header, want := range map[string]string{
		line: "198.51.100.7:50000 203.0.113.1:443",
		"PROXY TCP6 2001:db8::7 2001:db8::1 50000 443\r\n":                       "[2001:db8::7]:50000 [2001:db8::1]:443",
		binaryHeader(t, tcp("198.51.100.7:50000"), tcp("203.0.113.1:443"), name): "198.51.100.7:50000 203.0.113.1:443",
		binaryHeader(t, tcp("[2001:db8::7]:50000"), tcp("[2001:db8::1]:443")):    "[2001:db8::7]:50000 [2001:db8::1]:443",
		"PROXY TCP6 2001:db8::7 203.0.113.1 50000 443\r\n":                       "[2001:db8::7]:50000 203.0.113.1:443",
		"PROXY TCP4 198.51.100.7 2001:db8::1 50000 443\r\n":                      "198.51.100.7:50000 [2001:db8::1]:443",
		local + "\x00\x00\x0c" + "twelve bytes":                                  own,
		local + "\x11\x00\x0c" + "twelve bytes":                                  own,
		local + "\x11\x00\x0e" + "fourteen bytes":                                own,
		local + "\xff\x00\x01" + "x":                                             own,
		"PROXY UNKNOWN\r\n":                                                      own,
		binaryHeader(t, nil, nil):                                                own,
		binaryHeader(t, datagrams, datagrams):                                    own,
	} {
		// A second header is the client's own data.
		outcome := looptest.CheckSplits(t, []byte(header+"hello\n"+line), from(t, balancer))
		assert.Equal(t, want, string(outcome.Output), "%q", header)
		assert.Equal(t, []any{"hello", strings.TrimSpace(line)}, outcome.Messages)
		assert.Empty(t, outcome.Errors)
	}
}

func TestBadHeadersReachNoLaterHandler(t *testing.T) {
	good := binaryHeader(t, tcp("198.51.100.7:50000"), tcp("203.0.113.1:443"))
	wrongSum := proxyproto.TLV{Type: proxyproto.PP2_TYPE_CRC32C, Value: []byte("sums")}
	for input, cause := range map[string]string{
		"G":                                             "is the proxy set to send it?",
		"POST / HTTP/1.1\r\n":                           "is the proxy set to send it?",
		"PROXY " + strings.Repeat("x", 101):             "107 bytes",
		strings.Replace(line, "\r", "", 1):              `must end with \r\n`,
		strings.Replace(line, "198", "x", 1):            "invalid address",
		good[:14] + "\xff\xff":                          "announces 65535 bytes",
		good[:14] + "\x00\x0e" + good[16:] + "\x02\x00": "TLV",
		binaryHeader(t, tcp("198.51.100.7:1"), tcp("203.0.113.1:2"), wrongSum): "checksum",
	} {
		ch := looptest.NewLoop(t).NewChannel(from(t, balancer))
		ch.FeedString(input)
		assert.ErrorIs(t, ch.Err(), ErrBadHeader, "%q", input)
		assert.ErrorContains(t, ch.Err(), cause)
		assert.Empty(t, ch.Messages())
		assert.Empty(t, ch.Output())
		assert.Nil(t, Header(ch.Channel))
	}
}

func TestAnEOFIsAnErrorOnlyInsideTheHeader(t *testing.T) {
	for input, want := range map[string]error{"": nil, line[:20]: io.ErrUnexpectedEOF} {
		ch := looptest.NewLoop(t).NewChannel(from(t, balancer), core.WithHalfClose(true))
		ch.FeedString(input)
		ch.FeedEOF()
		assert.False(t, ch.Active())
		assert.ErrorIs(t, ch.Err(), want)
		assert.Empty(t, ch.Output())
	}
}

func TestATrickleDoesNotExtendTheTimeout(t *testing.T) {
	loop := looptest.NewLoop(t)
	slow, prompt := loop.NewChannel(from(t, balancer)), loop.NewChannel(from(t, balancer))
	prompt.FeedString(line)
	for i := range 5 {
		assert.NoError(t, slow.Err())
		slow.FeedString(line[i : i+1])
		loop.Advance(time.Second + time.Millisecond)
	}
	assert.ErrorIs(t, slow.Err(), os.ErrDeadlineExceeded)
	loop.Advance(time.Hour)
	assert.True(t, prompt.Active())
	assert.Equal(t, balancer, ProxyAddr(prompt.Channel).String())
}

func TestAStrangerIsRefusedOrServedAsItself(t *testing.T) {
	const stranger = "192.0.2.9:1234"
	refused := looptest.NewLoop(t).NewChannel(from(t, stranger))
	assert.ErrorIs(t, refused.Err(), ErrUntrusted)
	assert.Empty(t, refused.Output())

	direct := looptest.NewLoop(t).NewChannel(from(t, stranger, WithDirectClients()))
	direct.FeedString(line)
	assert.Equal(t, stranger, direct.RemoteAddr().String())
	assert.Contains(t, string(direct.Output()), stranger)
	assert.Len(t, direct.Messages(), 1)
	assert.Nil(t, ProxyAddr(direct.Channel))
}

func TestAPauseDelaysTheDataButNotTheHeader(t *testing.T) {
	var resume func()
	ch := looptest.NewLoop(t).NewChannel(func(ch *core.Channel) error {
		resume = ch.Pause()
		return from(t, balancer)(ch)
	})
	ch.FeedString(line + "early\n")
	assert.Contains(t, string(ch.Output()), "198.51.100.7")
	assert.Empty(t, ch.Messages())
	resume()
	ch.Loop().Run()
	assert.Len(t, ch.Messages(), 1)
}

// A server that pauses a channel until TLS is established must still get the hello.
func TestAHandshakeBehindTheHeaderGoesOnDuringAPause(t *testing.T) {
	ca := testcert.New(t)
	clientTLS, err := handler.NewTLS(ca.Client())
	require.NoError(t, err)
	serverTLS, err := handler.NewTLS(ca.Server())
	require.NoError(t, err)
	receiver, err := NewReceiver([]string{"10.0.0.0/8"})
	require.NoError(t, err)
	loop := looptest.NewLoop(t)
	client := loop.NewChannel(func(ch *core.Channel) error { return ch.Pipeline().Add(clientTLS.Client("")) })
	server := loop.NewChannel(func(ch *core.Channel) error {
		ch.Pause()
		ch.SetAddrs(tcp("10.0.0.1:80"), tcp(balancer))
		return ch.Pipeline().Add(receiver.Handler(), serverTLS.Server())
	})
	var hello []byte
	loop.Await(func() bool {
		hello = client.Output()
		return len(hello) > 0
	})
	server.FeedString(line + string(hello))
	loop.Await(func() bool {
		client.Feed(server.Output())
		server.Feed(client.Output())
		state, _ := handler.TLSState(server.Channel)
		return state != nil
	})
}

// pauser pauses its channel at each read.
type pauser struct {
	events []string
	resume func()
}

func (p *pauser) OnRead(c *core.Context, msg any) {
	p.events, p.resume = append(p.events, msg.(*core.Buffer).String()), c.Channel().Pause()
}

func (p *pauser) OnEOF(*core.Context) { p.events = append(p.events, "EOF") }

func TestAnEOFWaitsBehindWhatFollowedTheHeader(t *testing.T) {
	receiver, err := NewReceiver([]string{"10.0.0.0/8"})
	require.NoError(t, err)
	last := &pauser{}
	ch := looptest.NewLoop(t).NewChannel(func(ch *core.Channel) error {
		last.resume = ch.Pause()
		ch.SetAddrs(tcp("10.0.0.1:80"), tcp(balancer))
		return ch.Pipeline().Add(receiver.Handler(), last)
	})
	ch.FeedString(line + "early")
	ch.FeedEOF()
	for _, want := range [][]string{{"early"}, {"early", "EOF"}} {
		last.resume()
		ch.Loop().Run()
		assert.Equal(t, want, last.events)
	}
	assert.Zero(t, ch.Loop().Group().MemoryStats().InputHeld)
}

func TestShutdownDoesNotWaitForAHeader(t *testing.T) {
	ch := looptest.NewLoop(t).NewChannel(from(t, balancer))
	ch.Loop().Shutdown()
	ch.Loop().Await(ch.OutputEnded)
	assert.Empty(t, ch.Output())
}

func TestSourcesAreTakenAsPeopleTypeThem(t *testing.T) {
	receiver, err := NewReceiver([]string{" 10.1.2.3/8, 192.0.2.1", "[::1] fe80::/10", "::ffff:172.16.0.0/108", "UNIX", ""})
	require.NoError(t, err)
	for peer, want := range map[string]bool{
		"10.9.9.9:1": true, "[::ffff:10.9.9.9]:1": true, "192.0.2.1:1": true, "[::1]:1": true, "[fe80::1%lo]:1": true, "172.16.0.1:1": true,
		"11.0.0.1:1": false, "192.0.2.2:1": false, "127.0.0.1:1": false, "[::a09:909]:1": false,
	} {
		assert.Equal(t, want, receiver.trusts(tcp(peer)), peer)
	}
	assert.True(t, receiver.trusts(&net.UnixAddr{Net: "unix"}))
	assert.False(t, receiver.trusts(nil))

	for _, bad := range []string{"balancer.example", "10.0.0.1:80", "10.0.0.0/33", "fe80::1%lo"} {
		_, err := NewReceiver([]string{bad})
		assert.ErrorContains(t, err, bad)
	}
	_, err = NewReceiver(nil)
	assert.ErrorContains(t, err, "no source is trusted")
	_, err = NewReceiver([]string{"unix"}, WithHeaderTimeout(0))
	assert.ErrorContains(t, err, "WithHeaderTimeout")
}

func FuzzAnyInputGivesAHeaderOrAnError(f *testing.F) {
	f.Add([]byte(line + "data\n"))
	f.Add([]byte(binaryHeader(f, tcp("198.51.100.7:1"), tcp("203.0.113.1:2"), proxyproto.TLV{Type: proxyproto.PP2_TYPE_CRC32C, Value: []byte("sums")})))
	f.Fuzz(func(t *testing.T, input []byte) {
		ch := looptest.NewLoop(t).NewChannel(from(t, balancer))
		ch.Feed(input)
		ch.FeedEOF()
		_, panicked := errors.AsType[*core.PanicError](ch.Err())
		require.False(t, panicked, ch.Err())
		if Header(ch.Channel) == nil && len(input) > 0 {
			require.ErrorIs(t, ch.Err(), ErrBadHeader)
			require.Empty(t, ch.Messages())
		}
	})
}
