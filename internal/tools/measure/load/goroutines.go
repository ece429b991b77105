package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// safeWrite is the most that is written before reading. A larger request may
// fill the socket buffers both ways, so it is read back while it is written.
const safeWrite = 16 << 10

// goroutineEngine gives each busy connection a goroutine, over package net.
type goroutineEngine struct {
	cfg         Config
	newDialogue func() dialogue
	serial      atomic.Uint64
	conns       []stream // the busy ones first
}

type stream struct {
	tcp  *net.TCPConn
	conn net.Conn // tcp, or TLS over it
	talk dialogue
	in   []byte
}

func newGoroutineEngine(cfg Config, newDialogue func() dialogue) engine {
	return &goroutineEngine{cfg: cfg, newDialogue: newDialogue, conns: make([]stream, cfg.Busy+cfg.Idle)}
}

func (e *goroutineEngine) open(ctx context.Context) error {
	if e.cfg.Fanout {
		return fmt.Errorf("a fan-out under TLS, or away from Linux: %w", errors.ErrUnsupported)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(openWindow)
	for i := range e.conns {
		group.Go(func() error { return e.roundTrip(ctx, &e.conns[i]) })
	}
	return group.Wait()
}

func (e *goroutineEngine) run(ctx context.Context, p *pacer) error {
	var mu sync.Mutex // guards p
	group, ctx := errgroup.WithContext(ctx)
	for i := range e.cfg.Busy {
		group.Go(func() error {
			for {
				mu.Lock()
				now := p.now()
				due, ok := p.next(now)
				if ok {
					p.take()
				}
				mu.Unlock()
				if !ok {
					return nil
				}
				if due > now {
					select {
					case <-time.After(due - now):
					case <-ctx.Done():
					}
				}
				if err := e.roundTrip(ctx, &e.conns[i]); err != nil {
					return err
				}
				mu.Lock()
				p.answer(due, p.now())
				mu.Unlock()
			}
		})
	}
	return group.Wait()
}

func (e *goroutineEngine) roundTrip(ctx context.Context, s *stream) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.conn == nil {
		if err := e.connect(ctx, s); err != nil {
			return err
		}
	}
	if e.cfg.Churn {
		defer s.reset()
	}
	if err := s.conn.SetDeadline(time.Now().Add(e.cfg.Stall)); err != nil {
		return err
	}
	err := s.exchange(s.talk.ask(e.serial.Add(1)))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w for %v", ErrStalled, e.cfg.Stall)
	case errors.Is(err, io.EOF):
		return ErrHungUp
	}
	return err
}

func (e *goroutineEngine) connect(ctx context.Context, s *stream) error {
	dialer := net.Dialer{Timeout: e.cfg.Stall, KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp4", e.cfg.Addr.String())
	if err != nil {
		return err
	}
	s.tcp, s.conn, s.talk = conn.(*net.TCPConn), conn, e.newDialogue()
	if e.cfg.TLS != nil {
		s.conn = tls.Client(conn, e.cfg.TLS)
	}
	if s.in == nil {
		s.in = make([]byte, min(e.cfg.Size, safeWrite)+1) // one over, to see a surplus
	}
	return nil
}

func (s *stream) exchange(request []byte) error {
	if len(request) <= safeWrite {
		if _, err := s.conn.Write(request); err != nil {
			return err
		}
		return s.expect()
	}
	written := make(chan error, 1)
	go func(conn net.Conn) {
		_, err := conn.Write(request)
		written <- err
	}(s.conn)
	if err := s.expect(); err != nil {
		return err // closing the connection ends the writer
	}
	return <-written
}

func (s *stream) expect() error {
	for {
		n, err := s.conn.Read(s.in)
		if err != nil {
			return err
		}
		if complete, err := s.talk.hear(s.in[:n]); complete || err != nil {
			return err
		}
	}
}

// reset closes with RST. Not every system has more than one loopback address,
// and churn would soon leave all the ports of that one in TIME_WAIT.
func (s *stream) reset() {
	if s.tcp != nil {
		_ = s.tcp.SetLinger(0)
		_ = s.tcp.Close()
	}
	s.tcp, s.conn = nil, nil
}

func (e *goroutineEngine) close() {
	for i := range e.conns {
		e.conns[i].reset()
	}
}
