package combined

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

type proxySender struct{}

func (proxySender) OnActive(c *core.Context) { c.Write(proxyHeader) }

// dialCodec connects to the service from group, with the client's codec before last.
func (s *service) dialCodec(group *core.Group, last core.Handler) *core.Channel {
	handlers := []core.Handler{http1.ClientCodec(), last}
	if s.client != nil {
		secure, err := handler.NewTLS(s.client)
		require.NoError(s.t, err)
		handlers = slices.Insert(handlers, 0, core.Handler(proxySender{}), secure.Client(s.addr))
	}
	ch, err := group.Dial(s.t.Context(), "tcp", s.addr, func(ch *core.Channel) error { return ch.Pipeline().Add(handlers...) })
	require.NoError(s.t, err)
	return ch
}

// ask writes a request from the test's goroutine, in chunks if it has a body.
func (s *service) ask(ch *core.Channel, method, target string, body []byte, wait bool) {
	head := &http1.RequestHead{Method: method, Target: target}
	if head.Header.Set("Host", "h"); wait {
		head.Header.Set("Wait", "1")
	}
	messages := []any{head, &http1.End{}}
	if body != nil {
		head.ContentLength, messages = -1, slices.Insert(messages, 1, any(body))
	}
	for _, msg := range messages {
		require.NoError(s.t, ch.Write(msg))
	}
}

// A collector reports the body of each response. If join is set, the response that follows
// the others opens a tunnel: the collector then calls join and leaves.
type collector struct {
	bodies chan []byte
	body   []byte

	others int
	join   func(*core.Channel) error
}

func (h *collector) OnRead(c *core.Context, msg any) {
	switch m := msg.(type) {
	case *http1.ResponseHead:
		if m.Status != 200 {
			c.FireError(fmt.Errorf("the status is %d", m.Status))
		} else if h.others--; h.others < 0 && h.join != nil {
			c.FireError(h.join(c.Channel()))
			c.Remove()
		}
	case *core.Buffer:
		h.body = append(h.body, m.Bytes()...)
	case *http1.End:
		h.bodies <- h.body
		h.body = nil
	}
}

func (h *collector) OnRemoved(*core.Context) { close(h.bodies) }

// A forwarder gets its way to the backend by CONNECT, behind other requests, and joins that
// to a client of its own. Both it and the service shut down while the tunnel is in use.
func TestTheClientCodecOpensATunnelThatOutlastsShutdown(t *testing.T) {
	const size = 300_000
	everywhere(t, func(t *testing.T, s *service) {
		forwarder := newGroup(t, s.transport)
		accepted := make(chan func(*core.Channel) error, 1)
		listener, err := forwarder.Listen(t.Context(), "tcp", "127.0.0.1:0", func(local *core.Channel) error {
			resume := local.Pause()
			accepted <- func(upstream *core.Channel) error {
				defer resume()
				return core.Join(local, upstream)
			}
			return nil
		})
		require.NoError(t, err)
		c := s.connectTo(listener.Addr().String())
		c.send("early")

		answers := &collector{bodies: make(chan []byte, 2), others: 2, join: <-accepted}
		upstream := s.dialCodec(forwarder, answers)
		s.ask(upstream, "POST", "/echo", content(size), false)
		s.ask(upstream, "POST", "/std/echo", content(3000), false)
		s.ask(upstream, "CONNECT", "backend:1", nil, false)
		requireSame(t, content(size), <-answers.bodies)
		requireSame(t, content(3000), <-answers.bodies)
		require.Equal(t, greeting+"early", string(c.take(len(greeting+"early"))))

		idle := s.dial()
		idle.send(get("/bytes", 1))
		idle.expectBody(1)
		outcomes := []<-chan error{shutDown(forwarder, patience), shutDown(s.group, patience)}
		idle.expectEnd()
		c.sendMeanwhile(string(content(size)), true)
		c.expect(c.in, slices.Concat(content(size), []byte(farewell)))
		c.expectEnd()
		assert.NoError(t, errors.Join(<-outcomes[0], <-outcomes[1], upstream.Err()))
	})
}

// A shutdownWatcher is closed when its channel hears of a shutdown.
type shutdownWatcher chan struct{}

func (w shutdownWatcher) OnShutdown(*core.Context) { close(w) }

func TestAHeldClientCodecGetsItsAnswerAtShutdown(t *testing.T) {
	const size = 300_000
	everywhere(t, func(t *testing.T, s *service) {
		group, answers := newGroup(t, s.transport), &collector{bodies: make(chan []byte, 2)}
		told := make(shutdownWatcher)
		s.listen(s.addFront, s.server.Serve, func(ch *core.Channel) error { return ch.Pipeline().Add(told) })
		ch := s.dialCodec(group, answers)
		release := ch.Hold()
		s.ask(ch, "POST", "/echo", content(size), true)
		s.ask(ch, "GET", "/bytes", nil, false)
		<-s.arrived
		outcomes := []<-chan error{shutDown(group, patience), shutDown(s.group, patience)}
		<-told
		close(s.release)
		requireSame(t, content(size), <-answers.bodies)
		release()
		_, answered := <-answers.bodies
		assert.False(t, answered, "a request that had not begun was served during the shutdown")
		_, err := ch.Closed().Wait(t.Context())
		assert.NoError(t, errors.Join(<-outcomes[0], <-outcomes[1], err))
	})
}
