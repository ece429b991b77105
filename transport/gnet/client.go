//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package gnet

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/transport/internal/netsock"
	"github.com/gyre/gyre/transport/internal/sock"
)

var errNotPolled = errors.New("gyre: gnet's poller refused a descriptor")

// loggerSwap keeps two starting loops from putting back each other's logger.
var loggerSwap sync.Mutex

// startClient starts one gnet event loop. gnet makes a client's logger that of
// the whole process, and greets through it, so the old one is put back after.
func startClient(handler gnet.EventHandler) (*gnet.Client, error) {
	loggerSwap.Lock()
	defer loggerSwap.Unlock()
	defer logging.SetDefaultLoggerAndFlusher(logging.GetDefaultLogger(), logging.GetDefaultFlusher())
	client, err := gnet.NewClient(handler, gnet.WithNumEventLoop(1), gnet.WithLogger(errorLogger{}))
	if err != nil {
		return nil, err
	}
	return client, client.Start()
}

// errorLogger drops gnet's warnings too: its only one follows the ordinary
// closing of one connection from another's handler.
type errorLogger struct{}

func (errorLogger) Debugf(string, ...any) {}
func (errorLogger) Infof(string, ...any)  {}
func (errorLogger) Warnf(string, ...any)  {}

func (errorLogger) Errorf(format string, args ...any) {
	slog.Error("gyre: gnet failed", "error", fmt.Sprintf(format, args...))
}

func (e errorLogger) Fatalf(format string, args ...any) { e.Errorf(format, args...) }

// newCarrier returns a duplicate of any descriptor in the only form that gnet
// takes: a connection of package net. It is made as a Unix socket and then
// overwritten, since net.FileConn would reset a TCP socket's options, and gnet
// panics on one that has lost its peer.
func newCarrier(fd int) (net.Conn, error) {
	pair, err := sock.Pair()
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(pair[0]), "carrier")
	carrier, err := net.FileConn(file)
	_, _ = file.Close(), unix.Close(pair[1])
	if err != nil {
		return nil, err
	}
	err = netsock.WithDescriptor(carrier.(syscall.Conn), func(own uintptr) error { return overwrite(int(own), fd) })
	if err != nil {
		return nil, errors.Join(err, carrier.Close())
	}
	return carrier, nil
}

// overwrite makes the descriptor target a duplicate of source.
func overwrite(target, source int) error {
	// macOS has no dup3, so the lock keeps a fork out of the gap.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := unix.Dup2(source, target); err != nil {
		return os.NewSyscallError("dup2", err)
	}
	unix.CloseOnExec(target)
	return nil
}

// loan is a descriptor on its way to gnet: that of a stream, or else a signal.
type loan struct {
	stream *stream
	opened bool
}

// lend gives gnet the carrier's descriptor and closes the carrier. It waits for
// gnet's loop, and so runs off it. EventLoop.Enroll would not wait, but leaves
// goroutines in gnet's pool.
func lend(client *gnet.Client, carrier net.Conn, s *stream) error {
	lent := &loan{stream: s}
	_, err := client.EnrollContext(carrier, lent)
	if err == nil && !lent.opened {
		return errNotPolled
	}
	return err
}

// events is how gnet calls a loop. A connection's context is its stream, which
// is nil for a signal.
type events struct {
	*gnet.BuiltinEventEngine
	loop *loop
}

func (e events) OnOpen(conn gnet.Conn) ([]byte, gnet.Action) {
	lent := conn.Context().(*loan)
	lent.opened = true
	conn.SetContext(lent.stream)
	if lent.stream == nil {
		e.loop.signals = append(e.loop.signals, conn)
	} else {
		lent.stream.opened(conn)
	}
	return nil, gnet.None
}

func (e events) OnTraffic(conn gnet.Conn) gnet.Action {
	returned := false
	defer e.loop.surviveGoexit(&returned)
	p, _ := conn.Next(-1) // asking for all that there is cannot fail
	if s := conn.Context().(*stream); s != nil {
		e.loop.receive(s, p)
	} else {
		e.loop.turn()
	}
	returned = true
	return gnet.None
}

func (events) OnClose(conn gnet.Conn, err error) gnet.Action {
	if s := conn.Context().(*stream); s != nil {
		s.returned(err)
	}
	return gnet.None
}
