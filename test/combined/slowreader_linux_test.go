package combined

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
)

// A socketLink is a TCP connection with the segments of a real network. Loopback's own are
// so large that the kernel's buffers hide most waits.
type socketLink struct {
	*trial
	group *core.Group
	conn  *net.TCPConn
}

func (l *socketLink) connect(initialize core.Initializer, options ...core.ChannelOption) *core.Channel {
	accepted := make(chan *core.Channel, 1)
	listener, err := l.group.Listen(l.t.Context(), "tcp", "127.0.0.1:0", func(ch *core.Channel) error {
		accepted <- ch
		return initialize(ch)
	}, options...)
	require.NoError(l.t, err)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = errors.Join(unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, segment),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 16<<10))
		}), err)
	}}
	conn, err := dialer.Dial("tcp", listener.Addr().String())
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = conn.Close() })
	l.conn = conn.(*net.TCPConn)
	return <-accepted
}

func (l *socketLink) carry(fromPeer []byte, room int) ([]byte, bool) {
	if len(fromPeer) > 0 {
		_, _ = l.conn.Write(fromPeer) // A failure shows in what is read.
	}
	time.Sleep(l.tick)
	if room == 0 {
		return nil, false
	}
	toPeer := make([]byte, room)
	require.NoError(l.t, l.conn.SetReadDeadline(time.Now().Add(10*l.tick)))
	n, err := l.conn.Read(toPeer)
	return toPeer[:n], err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

func (l *socketLink) hangUp(last []byte) {
	_, _ = l.conn.Write(last)
	_ = l.conn.CloseWrite()
}

func TestASlowReaderOnRealSockets(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it waits for real timeouts")
	}
	ca, seed := testcert.New(t), uint64(0)
	// The trials mostly sleep, so more run at once than t.Parallel would allow.
	var trials sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(transports)) {
		for range 6 {
			seed++
			for _, stops := range []bool{false, true} {
				x := &trial{stack: stackOf(seed, stops), pace: pace{tick: 3 * time.Millisecond, unit: testenv.Scaled(100 * time.Millisecond)}, ca: ca}
				title := fmt.Sprintf("%s, seed %d, stops %v", name, seed, stops)
				trials.Go(func() {
					t.Run(title, func(t *testing.T) {
						x.t = t
						x.run(&socketLink{trial: x, group: newGroup(t, transports[name], quietly)})
					})
				})
			}
		}
	}
	trials.Wait()
}
