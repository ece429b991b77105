package netconn_test

import (
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/shape"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/netconn"
)

func TestEveryByteThatWriteCountsArrivesWhoeverCloses(t *testing.T) {
	ca := testcert.New(t)
	secure, err := handler.NewTLS(ca.Server())
	require.NoError(t, err)
	trust := ca.Client()
	trust.ServerName = "localhost"
	closers := map[string]func(*netconn.Conn){
		"its owner":    func(c *netconn.Conn) { _ = c.Close() },
		"its channel":  func(c *netconn.Conn) { c.Channel().Close() },
		"a half-close": func(c *netconn.Conn) { c.Channel().CloseWrite() },
		"its loop":     func(c *netconn.Conn) { _ = c.Channel().Loop().Execute(func() { c.Channel().Close() }) },
	}
	for name, end := range closers {
		for _, encrypted := range []bool{false, true} {
			group := newGroup(t)
			for range 5 {
				conn, raw := accepted(t, group, func(ch *core.Channel) error {
					if encrypted {
						return ch.Pipeline().Add(secure.Server())
					}
					return nil
				})
				var peer net.Conn = raw
				if encrypted {
					peer = tls.Client(raw, trust)
				}
				counted := 0
				written := inBackground(func() error {
					for piece := make([]byte, 100); ; {
						n, err := conn.Write(piece)
						counted += n
						if err != nil {
							return err
						}
					}
				})
				_, err := io.ReadFull(peer, make([]byte, 1))
				require.NoError(t, err)
				end(conn)
				rest, err := io.Copy(io.Discard, peer)
				require.NoError(t, err)
				require.Error(t, <-written)
				assert.EqualValues(t, counted, 1+rest, "closed by %s, TLS %v", name, encrypted)
				require.NoError(t, raw.Close())
			}
		}
	}
}

// The abort stands for the program's exit, after which only the kernel sends anything.
func TestWhatWasWrittenIsInTheKernelWhenCloseReturns(t *testing.T) {
	for _, halfClosed := range []bool{false, true} {
		conn, peer := accepted(t, newGroup(t), func(ch *core.Channel) error {
			return ch.Pipeline().Add(shape.Writes(rate.NewLimiter(100_000, 1000)))
		})
		_, err := conn.Write(make([]byte, 5000))
		require.NoError(t, err)
		if halfClosed {
			require.NoError(t, conn.CloseWrite())
		}
		require.NoError(t, conn.Close())
		conn.Channel().Abort(nil)
		got, _ := io.Copy(io.Discard, peer)
		assert.EqualValues(t, 5000, got)
	}
}

func TestCloseReportsOutputThatIsNotSent(t *testing.T) {
	stopped := func(ch *core.Channel) error { return ch.Pipeline().Add(shape.Writes(shape.PerSecond(0))) }
	for want, giveUp := range map[error]func(*netconn.Conn){
		core.ErrAborted:        func(c *netconn.Conn) { c.Channel().Abort(nil) },
		os.ErrDeadlineExceeded: func(c *netconn.Conn) { require.NoError(t, c.SetWriteDeadline(time.Now())) },
	} {
		conn, _ := accepted(t, newGroup(t), stopped)
		_, err := conn.Write([]byte("lost"))
		require.NoError(t, err)
		giveUp(conn)
		assert.ErrorIs(t, conn.Close(), want)
		conn.Channel().Abort(nil)
	}
}
