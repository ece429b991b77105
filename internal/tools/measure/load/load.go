// Package load drives a server, by default an echo server, and verifies every reply.
//
// A [Client] keeps its connections between turns, so that several servers can be
// measured in short alternating turns. On Linux a few epoll loops carry all the
// connections. On other systems, and under TLS, each has a goroutine.
package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"
)

// MaxSize is the largest request, in bytes.
const MaxSize = 16 << 20

const (
	// openWindow is how many connections open at once. It is below every
	// system's default listen backlog, so that no SYN waits to be sent again.
	openWindow   = 64
	defaultStall = 10 * time.Second
	maxLatency   = 10 * time.Minute
)

var (
	// ErrWrongReply means that the server sent other bytes than it was sent.
	ErrWrongReply = errors.New("wrong reply")
	// ErrStalled means that a reply did not come within [Config.Stall].
	ErrStalled = errors.New("the server stopped answering")
	// ErrHungUp means that the server closed a connection that was in use.
	ErrHungUp = errors.New("the server closed a connection")
)

// Config describes the connections and what is sent on them.
type Config struct {
	Addr  netip.AddrPort // the server, on an IPv4 loopback address
	Busy  int            // connections that carry requests, one at a time each
	Idle  int            // further connections, silent after one round trip
	Size  int            // bytes in a request
	Line  int            // if not 0, a request is lines of this length, LF included
	Churn bool           // each request has a connection of its own
	// Protocol names what is spoken, or is empty for echo.
	Protocol string
	// Batch is how many messages the protocol puts in one request. Results count each.
	Batch int
	// Fanout sends each request on one connection, and expects its reply on all.
	// Results count each delivery. It needs Linux, one loop and no TLS.
	Fanout bool
	Loops  int           // threads that make the load; at least one is used
	Stall  time.Duration // the longest wait for a reply; 10 s if 0
	// Spin polls for replies without sleeping, where the engine can. With a core to
	// spare, that saves the server the cost of waking the load, which a real network would not charge it.
	Spin bool
	TLS  *tls.Config `json:"-"`
}

func (c Config) check() error {
	_, known := protocols[c.Protocol]
	switch {
	case !known:
		return fmt.Errorf("load: there is no protocol %q on this system", c.Protocol)
	case c.Fanout && (c.Loops > 1 || c.Churn):
		return errors.New("load: a fan-out needs one loop and lasting connections")
	case !c.Addr.Addr().Is4() || !c.Addr.Addr().IsLoopback():
		return fmt.Errorf("load: %v is not an IPv4 loopback address", c.Addr)
	case c.Busy < 1 || c.Idle < 0:
		return fmt.Errorf("load: cannot run %d busy and %d idle connections", c.Busy, c.Idle)
	case c.Size < 1 || c.Size > MaxSize:
		return fmt.Errorf("load: a request of %d bytes is not between 1 and %d", c.Size, MaxSize)
	case c.Line < 0 || c.Line > 0 && c.Size%c.Line != 0:
		return fmt.Errorf("load: %d bytes are not whole lines of %d", c.Size, c.Line)
	}
	return nil
}

// A Turn is one spell of load.
type Turn struct {
	Length time.Duration
	// Rate is requests a second over all connections, each timed from when it was
	// due. If it is 0, each connection sends as soon as it has its last reply.
	Rate float64
}

// Result is what a turn achieved.
type Result struct {
	Requests int64         // verified round trips
	Missed   int64         // requests of a fixed rate that were still unsent at twice the turn's length
	Elapsed  time.Duration // until the last reply
}

// Latency holds quantiles of the round trips since the last [Client.ResetLatency].
type Latency struct{ P50, P99, P999 time.Duration }

// An engine carries a share of the connections.
type engine interface {
	// open makes one verified round trip on every connection.
	open(ctx context.Context) error
	// run sends what p asks for, and returns when nothing is in flight.
	run(ctx context.Context, p *pacer) error
	close()
}

// A Client is a set of open connections. One goroutine may use it at a time.
type Client struct {
	lanes []lane
	batch int64
}

// A lane is an engine and what is kept about it between turns.
type lane struct {
	engine
	busy    int
	latency *hdrhistogram.Histogram
}

// Dial opens the connections and makes a round trip on each, so that the server
// is known to have accepted them all.
func Dial(ctx context.Context, cfg Config) (*Client, error) {
	if cfg.TLS != nil {
		return dial(ctx, cfg, newGoroutineEngine)
	}
	return dial(ctx, cfg, newNativeEngine)
}

func dial(ctx context.Context, cfg Config, newEngine func(Config, func() dialogue) engine) (*Client, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if cfg.Stall == 0 {
		cfg.Stall = defaultStall
	}
	c := &Client{batch: int64(max(cfg.Batch, 1))}
	loops := min(max(cfg.Loops, 1), cfg.Busy)
	for i := range loops {
		share := cfg
		share.Busy, share.Idle = (cfg.Busy+i)/loops, (cfg.Idle+i)/loops
		var e engine
		if p := protocols[cfg.Protocol]; p.engine != nil {
			e = p.engine(share, uint64(i))
		} else {
			e = newEngine(share, p.dialogues(share, uint64(i)))
		}
		c.lanes = append(c.lanes, lane{e, share.Busy, newHistogram()})
		if err := e.open(ctx); err != nil {
			c.Close()
			return nil, fmt.Errorf("opening %d connections: %w", cfg.Busy+cfg.Idle, err)
		}
	}
	return c, nil
}

// Run plays one turn and waits for its last reply. After an error, only Close may be called.
func (c *Client) Run(ctx context.Context, t Turn) (Result, error) {
	start := time.Now()
	pacers := make([]*pacer, len(c.lanes))
	group, ctx := errgroup.WithContext(ctx)
	for i, e := range c.lanes {
		pacers[i] = newPacer(start, t, i, len(c.lanes), e)
		group.Go(func() error { return e.run(ctx, pacers[i]) })
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := Result{Elapsed: max(time.Since(start), t.Length)}
	for _, p := range pacers {
		result.Requests += p.answered * c.batch
		result.Missed += p.abandon() * c.batch
	}
	return result, nil
}

// Latency returns the quantiles so far.
func (c *Client) Latency() Latency {
	all := newHistogram()
	for _, l := range c.lanes {
		all.Merge(l.latency)
	}
	at := func(q float64) time.Duration { return time.Duration(all.ValueAtQuantile(q)) }
	return Latency{P50: at(50), P99: at(99), P999: at(99.9)}
}

// ResetLatency forgets the round trips so far, as after a warm-up.
func (c *Client) ResetLatency() {
	for _, l := range c.lanes {
		l.latency.Reset()
	}
}

// Close resets every connection, which leaves no port in TIME_WAIT.
func (c *Client) Close() {
	for _, e := range c.lanes {
		e.close()
	}
	c.lanes = nil
}

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(maxLatency), 3) }
