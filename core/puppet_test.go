package core_test

import (
	"bytes"
	"context"
	"io"
	"math"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

// A stage is a transport whose one loop the test turns, and whose kernel it plays call by call.
type stage struct {
	core.Transport
	t        *testing.T
	loop     *stageLoop
	batching bool
	logs     logBuffer
}

type stageLoop struct {
	*core.Loop
	submits int
}

// batchingLoop is a stageLoop that gathers sends.
type batchingLoop struct{ *stageLoop }

func (l batchingLoop) Submit() { l.submits++ }

func (*stage) Info() core.TransportInfo { return core.TransportInfo{Name: "stage"} }

func (s *stage) NewLoop(loop *core.Loop) (core.Driver, error) {
	s.loop = &stageLoop{Loop: loop}
	if s.batching {
		return batchingLoop{s.loop}, nil
	}
	return s.loop, nil
}

func (*stageLoop) Start() error   { return nil }
func (*stageLoop) Wake()          {}
func (*stageLoop) Release() error { return nil }

func (*stageLoop) Attach(socket io.Closer, link core.Link) (core.Endpoint, error) {
	p := socket.(puppetConn).puppet
	p.link = link
	return p, nil
}

func (*stageLoop) AttachListener(net.Listener, core.ListenerLink) (core.Acceptor, error) {
	return nil, net.ErrClosed
}

func newStage(t *testing.T, batching bool, options ...core.Option) *stage {
	s := &stage{t: t, batching: batching}
	group, err := core.NewGroup(s, append(options, core.WithLoops(1), s.logs.option())...)
	require.NoError(t, err)
	s.run()
	t.Cleanup(func() {
		expired, cancel := context.WithCancel(context.Background())
		cancel()
		elsewhere(func() { _ = group.Shutdown(expired) })
		for limit := time.Now().Add(30 * time.Second); s.loop.State() < core.StateTerminated; s.loop.Step(0) {
			require.True(t, time.Now().Before(limit), "the loop has not ended")
		}
		<-group.Terminated().Done()
	})
	return s
}

func (s *stage) run() {
	for turns := 0; s.loop.Step(0) == 0; turns++ {
		require.Less(s.t, turns, 1<<16, "the loop never rests")
	}
}

// A puppet is an endpoint that notes each call, and answers as the test has said.
type puppet struct {
	ch    *core.Channel
	stage *stage
	link  core.Link
	addr  net.Addr

	room, unacked                    int
	sendErr, closeWriteErr, closeErr error

	calls     []string
	output    []byte
	gathered  []byte
	gathering bool
}

type puppetConn struct {
	net.Conn
	puppet *puppet
}

func (c puppetConn) LocalAddr() net.Addr { return c.puppet.addr }
func (puppetConn) Close() error          { return nil }

func (s *stage) open(addr net.Addr, initialize core.Initializer, options ...core.ChannelOption) *puppet {
	p := &puppet{stage: s, addr: addr, room: math.MaxInt}
	opened := s.loop.Group().AdoptAsync(puppetConn{puppet: p}, initialize, options...)
	s.run()
	var err error
	p.ch, err = opened.Wait(context.Background())
	require.NoError(s.t, err)
	return p
}

func (s *stage) stream(handlers ...core.Handler) *puppet {
	p := s.open(&net.UnixAddr{Net: "unix"}, with(handlers...))
	p.takeCalls()
	return p
}

func (s *stage) datagrams(handlers ...core.Handler) *puppet {
	p := s.open(&net.UnixAddr{Net: "unixgram"}, with(handlers...))
	p.takeCalls()
	return p
}

// receive reports one batch of reads, and does not turn the loop.
func (p *puppet) receive(reads ...string) {
	for _, read := range reads {
		p.link.Received([]byte(read))
	}
	p.link.BatchEnded()
}

func (p *puppet) takeCalls() []string {
	calls := p.calls
	p.calls = nil
	return calls
}

// settled turns the loop until it rests, and takes the calls.
func (p *puppet) settled() []string {
	p.stage.run()
	return p.takeCalls()
}

func (p *puppet) call(name string) { p.calls = append(p.calls, name) }

func (p *puppet) accept(data []byte) (int, error) {
	if p.sendErr != nil {
		return 0, p.sendErr
	}
	n := min(len(data), p.room)
	p.output, p.room = append(p.output, data[:n]...), p.room-n
	return n, nil
}

func (p *puppet) LocalAddr() net.Addr  { return p.addr }
func (p *puppet) RemoteAddr() net.Addr { return p.addr }
func (p *puppet) Gathering() bool      { return p.gathering }

func (p *puppet) SetReading(on bool) { p.call(map[bool]string{true: "read", false: "stop"}[on]) }

func (p *puppet) TrySend(data []byte) (int, error) {
	p.call("try")
	return p.accept(data)
}

func (p *puppet) Send(chunks [][]byte) (int, error) {
	p.call("send")
	if p.stage.batching {
		p.gathered, p.gathering = bytes.Join(chunks, nil), true
		return 0, nil
	}
	return p.accept(bytes.Join(chunks, nil))
}

// CollectSend completes a gathered send, or finds that the kernel has no room for it.
func (p *puppet) CollectSend() {
	p.gathering = false
	if p.room > 0 {
		p.link.Sent(p.accept(p.gathered))
	}
}

func (p *puppet) SendDatagrams(batch []core.Datagram) (int, error) {
	p.call("datagrams")
	n := min(len(batch), p.room)
	p.room -= n
	return n, nil
}

func (p *puppet) Unacked() (int, error) {
	p.call("acks")
	return p.unacked, nil
}

func (p *puppet) CloseWrite() error {
	p.call("FIN")
	return p.closeWriteErr
}

func (p *puppet) Close(reset bool) error {
	p.call(map[bool]string{true: "reset", false: "close"}[reset])
	return p.closeErr
}
