//go:build servers && linux

// Command gnet is the benchmarks' server on gnet.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/panjf2000/gnet/v2"

	"github.com/gyre/gyre/bench/internal/micro"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

type server struct {
	gnet.BuiltinEventEngine
	program served.Program
	booted  chan gnet.Engine
	loop    atomic.Pointer[gnet.EventLoop] // only a connection reveals one
	batch   []byte
	members map[gnet.Conn]struct{}
}

func main() {
	s := &server{booted: make(chan gnet.Engine, 1), members: map[gnet.Conn]struct{}{}}
	served.Main(s.listen, micro.Handoff.Handle(s.handoff))
}

func (s *server) listen(spec served.Spec) (served.Server, error) {
	network := "tcp4"
	switch s.program = spec.Program; s.program {
	case served.UDP:
		network = "udp4"
	case served.Echo, served.Panic, served.Dump, served.Spill, served.Frames:
	case served.Lines, served.EncodedLines, served.Broadcast:
		if spec.Loops > 1 {
			return served.Server{}, errors.New("this program keeps state for one loop")
		}
	default:
		return served.Server{}, spec.Unsupported()
	}
	ended := make(chan error, 1)
	go func() { ended <- gnet.Run(s, network+"://"+spec.Addr, gnet.WithNumEventLoop(spec.Loops)) }()
	select {
	case err := <-ended:
		return served.Server{}, fmt.Errorf("gnet did not start: %w", err)
	case engine := <-s.booted:
		addr, err := boundAddr(engine)
		return served.Server{Addr: addr, Stop: func() error { return engine.Stop(context.Background()) }}, err
	}
}

func boundAddr(engine gnet.Engine) (string, error) {
	fd, err := engine.Dup()
	if err != nil {
		return "", err
	}
	bound, err := syscall.Getsockname(fd)
	if err = errors.Join(err, syscall.Close(fd)); err != nil {
		return "", err
	}
	ipv4 := bound.(*syscall.SockaddrInet4)
	return netip.AddrPortFrom(netip.AddrFrom4(ipv4.Addr), uint16(ipv4.Port)).String(), nil
}

func (s *server) OnBoot(engine gnet.Engine) gnet.Action {
	s.booted <- engine
	return gnet.None
}

func (s *server) OnOpen(c gnet.Conn) ([]byte, gnet.Action) {
	if s.loop.Load() == nil {
		s.loop.Store(new(c.EventLoop()))
	}
	return nil, gnet.None
}

func (s *server) OnTraffic(c gnet.Conn) gnet.Action {
	switch s.program {
	case served.Lines, served.EncodedLines:
		return s.answerLines(c)
	case served.Frames:
		return answerFrames(c)
	case served.Broadcast:
		return s.broadcast(c)
	}
	data, _ := c.Next(-1)
	switch s.program {
	case served.Panic:
		served.PanicIfAsked(data)
	case served.Dump, served.Spill:
		data = served.DumpBytes()
	}
	if _, err := c.Write(data); err != nil || s.program == served.Dump {
		return gnet.Close
	}
	return gnet.None
}

// answerLines batches by hand, since each Write of gnet's is a system call.
func (s *server) answerLines(c gnet.Conn) gnet.Action {
	data, _ := c.Peek(-1)
	batch := s.batch[:0]
	for end := bytes.IndexByte(data, '\n'); end >= 0; end = bytes.IndexByte(data, '\n') {
		batch, data = append(batch, data[:end+1]...), data[end+1:]
	}
	if s.batch = batch; len(batch) == 0 {
		return gnet.None
	}
	_, _ = c.Discard(len(batch))
	if _, err := c.Write(batch); err != nil {
		return gnet.Close
	}
	return gnet.None
}

func (s *server) handoff(h micro.Handoffs) (micro.Quantiles, error) {
	loop := s.loop.Load()
	if loop == nil {
		return micro.Quantiles{}, errors.New("gnet shows no loop before a connection")
	}
	return h.Time(func(task func()) func() error {
		runnable := gnet.RunnableFunc(func(context.Context) error { task(); return nil })
		return func() error { return (*loop).Execute(context.Background(), runnable) }
	})
}
