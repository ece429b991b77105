package transport_test

// These tests count what a round trip and a short connection cost on each transport.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/epoll"
	"github.com/gyre/gyre/transport/gnet"
	"github.com/gyre/gyre/transport/oio"
	"github.com/gyre/gyre/transport/uring"
)

var measured = map[string]core.Transport{"epoll": epoll.New(), "uring": uring.New(), "oio": oio.New(), "gnet": gnet.New()}

// echoServer returns the port of a server that ends with the test. ended hears of each channel's end.
func echoServer(t *testing.T, name string, ended chan<- struct{}) (port int) {
	group, err := core.NewGroup(measured[name], core.WithLoops(1))
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, group.Shutdown(context.Background())) })
	listener, err := group.Listen(t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		return ch.Pipeline().Add(echoer{ended})
	})
	require.NoError(t, err)
	return listener.Addr().(*net.TCPAddr).Port
}

type echoer struct{ ended chan<- struct{} }

func (echoer) OnRead(c *core.Context, msg any) { c.Write(msg) }

func (e echoer) OnInactive(*core.Context) {
	if e.ended != nil {
		e.ended <- struct{}{}
	}
}

// A bareClient allocates nothing.
type bareClient struct {
	t       *testing.T
	server  unix.SockaddrInet4
	fd      int
	message [64]byte
}

func newBareClient(t *testing.T, port int) *bareClient {
	return &bareClient{t: t, server: unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}}
}

func (c *bareClient) check(err error) {
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *bareClient) connect() {
	var err error
	c.fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	c.check(err)
	c.check(unix.Connect(c.fd, &c.server))
}

func (c *bareClient) roundTrip() {
	_, err := unix.Write(c.fd, c.message[:])
	c.check(err)
	_, err = unix.Read(c.fd, c.message[:])
	c.check(err)
}

func (c *bareClient) reset() {
	c.check(unix.SetsockoptLinger(c.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	c.check(unix.Close(c.fd))
}

func (c *bareClient) shortConnection() {
	c.connect()
	c.roundTrip()
	c.reset()
}

func TestAllocationsOfAShortConnection(t *testing.T) {
	if testenv.Race {
		t.Skip("pools drop what they are given under the race detector")
	}
	for name, most := range map[string]float64{"epoll": 10, "uring": 10, "oio": 44} {
		t.Run(name, func(t *testing.T) {
			ended := make(chan struct{})
			client := newBareClient(t, echoServer(t, name, ended))
			assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
				client.shortConnection()
				<-ended
			}), most)
		})
	}
}

// tracedTransport names the transport that a test's child process serves on.
const tracedTransport = "GYRE_TEST_TRACED_TRANSPORT"

// countCalls returns how often a server makes each call on descriptors while work runs.
func countCalls(t *testing.T, name string, work func(*bareClient)) map[string]float64 {
	echoServer(t, name, nil) // It skips a transport that this machine forbids.
	summary := filepath.Join(t.TempDir(), "summary")
	server := exec.CommandContext(t.Context(), "strace", "-f", "-c", "-U", "name,calls", "-e", "trace=%net,%desc", "-o", summary,
		os.Args[0], "-test.run=^TestSystemCalls$")
	server.Env, server.Stderr = append(os.Environ(), tracedTransport+"="+name, "GOMAXPROCS=1"), os.Stderr
	stop, err := server.StdinPipe()
	require.NoError(t, err)
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	var port int
	_, err = fmt.Fscan(output, &port)
	require.NoError(t, err)
	work(newBareClient(t, port))
	require.NoError(t, stop.Close())
	_, _ = io.Copy(io.Discard, output)
	require.NoError(t, server.Wait())

	table, err := os.ReadFile(summary)
	require.NoError(t, err)
	calls := map[string]float64{}
	for lines := bufio.NewScanner(strings.NewReader(string(table))); lines.Scan(); {
		call, count, _ := strings.Cut(lines.Text(), " ")
		if n, err := strconv.Atoi(strings.TrimSpace(count)); err == nil && call != "total" {
			calls[call] = float64(n)
		}
	}
	return calls
}

func TestSystemCalls(t *testing.T) {
	if name := os.Getenv(tracedTransport); name != "" {
		fmt.Println(echoServer(t, name, nil))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	if _, err := exec.LookPath("strace"); err != nil || !testenv.Long() || testenv.Race || runtime.GOARCH != "amd64" {
		t.Skip("it needs amd64, strace, " + testenv.LongVariable + " and no race detector")
	}
	const times = 1000
	roundTrips := func(c *bareClient) {
		c.connect()
		for range times {
			c.roundTrip()
		}
		c.reset()
	}
	shortConnections := func(c *bareClient) {
		for range times {
			c.shortConnection()
		}
	}
	politeConnections := func(c *bareClient) {
		for range times {
			c.connect()
			c.roundTrip()
			c.check(unix.Close(c.fd))
		}
	}
	ofAConnection := map[string]float64{"accept4": 1, "getsockopt": 0.25, "epoll_ctl": 1, "recvfrom": 2, "sendto": 1, "close": 1}
	for _, test := range []struct {
		transport, work string
		run             func(*bareClient)
		want            map[string]float64
	}{
		{"epoll", "round trip", roundTrips, map[string]float64{"recvfrom": 1, "sendto": 1}},
		{"oio", "round trip", roundTrips, map[string]float64{"recvmsg": 1, "sendto": 1}},
		{"gnet", "round trip", roundTrips, map[string]float64{"read": 1, "sendto": 1}},
		{"uring", "round trip", roundTrips, map[string]float64{"sendto": 1}},
		{"epoll", "connection that is reset", shortConnections, ofAConnection},
		{"epoll", "connection that is closed", politeConnections, ofAConnection},
	} {
		t.Run(test.transport+" "+test.work, func(t *testing.T) {
			for call, count := range countCalls(t, test.transport, test.run) {
				// How many events share a wait depends on timing, and the margin is for starting up.
				if waits := strings.Contains(call, "wait") || call == "io_uring_enter"; !waits {
					assert.LessOrEqual(t, count/times, test.want[call]+0.2, call)
				}
			}
		})
	}
}
