//go:build linux

package broken_test

import (
	"io"
	"net"
	"os"
	"time"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/epoll"
)

// A fault replaces some of a transport's methods. Each function is given the
// real receiver and the arguments, and those left nil are not replaced.
type fault struct {
	name     string
	caughtBy string // Area/Case
	symptom  string // part of that case's failure

	wait    func(p core.Poller, timeout time.Duration) (int, error)
	wake    func(p core.Poller)
	rebuild func(r core.Rebuilder, streams []*stream) error
	release func(p core.Poller) error

	setReading func(s *stream, on bool)
	send       func(s *stream, chunks [][]byte) (int, error)
	sendFile   func(s *stream, file *os.File, offset int64, length int) (int, error)
	unacked    func() (int, error)
	closeWrite func(s *stream) error
	close      func(s *stream, reset bool) error

	received         func(l core.Link, p []byte)
	receivedDatagram func(l core.Link, p []byte, from net.Addr)
	batchEnded       func(l core.Link)
	readFailed       func(l core.Link, err error)
	sent             func(l core.Link, n int, err error)

	setAccepting  func(a core.Acceptor, on bool)
	closeAcceptor func(a core.Acceptor) error
}

func (f *fault) transport() core.Transport {
	real := epoll.New()
	return transport{real, real.(core.PacketTransport), f}
}

type transport struct {
	core.Transport
	core.PacketTransport
	fault *fault
}

func (t transport) NewLoop(loop *core.Loop) (core.Driver, error) {
	real, err := t.Transport.NewLoop(loop)
	if err != nil {
		return nil, err
	}
	return &poller{Poller: real.(core.Poller), fault: t.fault}, nil
}

type poller struct {
	core.Poller
	fault   *fault
	streams []*stream
}

func (p *poller) Wait(timeout time.Duration) (int, error) {
	if p.fault.wait != nil {
		return p.fault.wait(p.Poller, timeout)
	}
	return p.Poller.Wait(timeout)
}

func (p *poller) Wake() {
	if p.fault.wake != nil {
		p.fault.wake(p.Poller)
	} else {
		p.Poller.Wake()
	}
}

func (p *poller) Rebuild() error {
	real := p.Poller.(core.Rebuilder)
	if p.fault.rebuild != nil {
		return p.fault.rebuild(real, p.streams)
	}
	return real.Rebuild()
}

func (p *poller) Release() error {
	if p.fault.release != nil {
		return p.fault.release(p.Poller)
	}
	return p.Poller.Release()
}

func (p *poller) Attach(socket io.Closer, real core.Link) (core.Endpoint, error) {
	endpoint, err := p.Poller.Attach(socket, link{real, p.fault})
	if err != nil || real.Datagrams() {
		return endpoint, err
	}
	s := &stream{Endpoint: endpoint, fault: p.fault}
	p.streams = append(p.streams, s)
	return s, nil
}

func (p *poller) AttachListener(listener net.Listener, link core.ListenerLink) (core.Acceptor, error) {
	real, err := p.Poller.AttachListener(listener, link)
	return acceptor{real, p.fault}, err
}

// A stream is no TrySender, so that every byte passes through Send.
type stream struct {
	core.Endpoint
	fault *fault
}

func (s *stream) SetReading(on bool) {
	if s.fault.setReading != nil {
		s.fault.setReading(s, on)
	} else {
		s.Endpoint.SetReading(on)
	}
}

func (s *stream) Send(chunks [][]byte) (int, error) {
	if s.fault.send != nil {
		return s.fault.send(s, chunks)
	}
	return s.Endpoint.Send(chunks)
}

func (s *stream) SendFile(file *os.File, offset int64, length int) (int, error) {
	if s.fault.sendFile != nil {
		return s.fault.sendFile(s, file, offset, length)
	}
	return s.Endpoint.(core.FileSender).SendFile(file, offset, length)
}

func (s *stream) Unacked() (int, error) {
	if s.fault.unacked != nil {
		return s.fault.unacked()
	}
	return s.Endpoint.(core.AckReporter).Unacked()
}

func (s *stream) CloseWrite() error {
	if s.fault.closeWrite != nil {
		return s.fault.closeWrite(s)
	}
	return s.Endpoint.CloseWrite()
}

func (s *stream) Close(reset bool) error {
	if s.fault.close != nil {
		return s.fault.close(s, reset)
	}
	return s.Endpoint.Close(reset)
}

type link struct {
	core.Link
	fault *fault
}

func (l link) Received(p []byte) {
	if l.fault.received != nil {
		l.fault.received(l.Link, p)
	} else {
		l.Link.Received(p)
	}
}

func (l link) ReceivedDatagram(p []byte, from net.Addr) {
	if l.fault.receivedDatagram != nil {
		l.fault.receivedDatagram(l.Link, p, from)
	} else {
		l.Link.ReceivedDatagram(p, from)
	}
}

func (l link) BatchEnded() {
	if l.fault.batchEnded != nil {
		l.fault.batchEnded(l.Link)
	} else {
		l.Link.BatchEnded()
	}
}

func (l link) ReadFailed(err error) {
	if l.fault.readFailed != nil {
		l.fault.readFailed(l.Link, err)
	} else {
		l.Link.ReadFailed(err)
	}
}

func (l link) Sent(n int, err error) {
	if l.fault.sent != nil {
		l.fault.sent(l.Link, n, err)
	} else {
		l.Link.Sent(n, err)
	}
}

type acceptor struct {
	core.Acceptor
	fault *fault
}

func (a acceptor) SetAccepting(on bool) {
	if a.fault.setAccepting != nil {
		a.fault.setAccepting(a.Acceptor, on)
	} else {
		a.Acceptor.SetAccepting(on)
	}
}

func (a acceptor) Close() error {
	if a.fault.closeAcceptor != nil {
		return a.fault.closeAcceptor(a.Acceptor)
	}
	return a.Acceptor.Close()
}
