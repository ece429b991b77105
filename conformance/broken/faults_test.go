//go:build linux

package broken_test

import (
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gyre/gyre/core"
)

var faults = []fault{
	{
		name: "reorders input", caughtBy: "Stream/Receive", symptom: "first differ at offset",
		received: func(l core.Link, p []byte) {
			l.Received(p[len(p)/2:])
			if len(p) > 1 {
				l.Received(p[:len(p)/2])
			}
		},
	},
	{
		name: "repeats input", caughtBy: "Stream/Echo", symptom: "first differ at offset",
		received: func(l core.Link, p []byte) {
			l.Received(p[:1])
			l.Received(p)
		},
	},
	{
		name: "drops a byte after a short send", caughtBy: "Stream/Send", symptom: "expected the peer to receive",
		send: func(s *stream, chunks [][]byte) (int, error) {
			n, err := s.Endpoint.Send(chunks)
			if n+1 < len(slices.Concat(chunks...)) {
				n++
			}
			return n, err
		},
	},
	{
		name: "sends chunks out of order", caughtBy: "Stream/GatheringWrite", symptom: "first differ at offset",
		send: func(s *stream, chunks [][]byte) (int, error) {
			reversed := slices.Clone(chunks)
			slices.Reverse(reversed)
			return s.Endpoint.Send(reversed)
		},
	},
	{
		name: "never reports room", caughtBy: "Stream/Send", symptom: "expected the peer to receive",
		sent: func(core.Link, int, error) {},
	},
	{
		name: "never ends a batch", caughtBy: "Stream/ReadComplete", symptom: `of event "read-complete"`,
		batchEnded: func(core.Link) {},
	},
	{
		name: "loses a wakeup", caughtBy: "Loop/NoLostWakeup", symptom: "Execute to wake the loop",
		wake: func(p core.Poller) {
			if wakes.Add(1) != 12 {
				p.Wake()
			}
		},
	},
	{
		name: "never sleeps", caughtBy: "Loop/IdleSleeps", symptom: "expected the loops to sleep",
		wait: func(p core.Poller, _ time.Duration) (int, error) { return p.Wait(0) },
	},
	{
		name: "calls handlers off the loop", caughtBy: "Model/OneLoopForLife", symptom: "every event on the goroutine of the channel's loop",
		received: func(l core.Link, p []byte) {
			done := make(chan struct{})
			go func() {
				defer close(done)
				l.Received(p)
			}()
			<-done
		},
	},
	{
		name: "loses output at close", caughtBy: "Close/FlushesFirst", symptom: "connection reset",
		unacked:    func() (int, error) { return 0, nil },
		closeWrite: func(*stream) error { return nil },
		close:      func(s *stream, _ bool) error { return s.Endpoint.Close(true) },
	},
	{
		name: "aborts with FIN", caughtBy: "Close/Abort", symptom: "the peer's read after Abort",
		close: func(s *stream, _ bool) error { return s.Endpoint.Close(false) },
	},
	{
		name: "takes FIN for a reset", caughtBy: "Close/PeerFIN", symptom: `of event "EOF"`,
		readFailed: func(l core.Link, err error) {
			if err == io.EOF {
				err = syscall.ECONNRESET
			}
			l.ReadFailed(err)
		},
	},
	{
		name: "never sends FIN", caughtBy: "HalfClose/CloseWrite", symptom: "expected the peer to see a clean end of stream",
		closeWrite: func(*stream) error { return nil },
	},
	{
		name: "takes a reset for FIN", caughtBy: "Close/ResetByPeer", symptom: "the close after a reset",
		readFailed: func(l core.Link, _ error) { l.ReadFailed(io.EOF) },
	},
	{
		name: "ignores a pause", caughtBy: "Pause/WhileReading", symptom: "the transport took all its bytes",
		setReading: func(s *stream, _ bool) { s.Endpoint.SetReading(true) },
	},
	{
		name: "ignores the read limit", caughtBy: "Backpressure/ReadLimit", symptom: "expected the peer's write to block",
		setReading: func(s *stream, _ bool) { s.Endpoint.SetReading(true) },
	},
	{
		name: "sleeps through timers", caughtBy: "Timer/NeverEarly", symptom: "expected the timer to fire",
		wait: func(p core.Poller, timeout time.Duration) (int, error) {
			if timeout > 0 {
				timeout = -1
			}
			return p.Wait(timeout)
		},
	},
	{
		name: "forgets interests in a rebuild", caughtBy: "Poller/Rebuild", symptom: "expected the peer to receive 4 bytes",
		rebuild: func(r core.Rebuilder, streams []*stream) error {
			for _, s := range streams {
				s.Endpoint.SetReading(false)
			}
			return r.Rebuild()
		},
	},
	{
		name: "ignores a file's offset", caughtBy: "File/InOrder", symptom: "first differ at offset 4:",
		sendFile: func(s *stream, file *os.File, _ int64, length int) (int, error) {
			return s.Endpoint.(core.FileSender).SendFile(file, 0, length)
		},
	},
	{
		name: "accepts during a pause", caughtBy: "Listen/Pause", symptom: "connections that a paused listener accepted",
		setAccepting: func(a core.Acceptor, _ bool) { a.SetAccepting(true) },
	},
	{
		name: "keeps a closed listener's address", caughtBy: "Listen/Close", symptom: "a dial to the closed listener",
		closeAcceptor: func(a core.Acceptor) error {
			a.SetAccepting(false)
			return nil
		},
	},
	{
		name: "drops empty datagrams", caughtBy: "Datagram/Boundaries", symptom: `expected 7 of event "read" but saw 3`,
		receivedDatagram: func(l core.Link, p []byte, from net.Addr) {
			if len(p) > 0 {
				l.ReceivedDatagram(p, from)
			}
		},
	},
	{
		name: "reuses a sender's address", caughtBy: "Datagram/ReplyLater", symptom: "expected the peer to receive a datagram",
		receivedDatagram: func(l core.Link, p []byte, from net.Addr) {
			sender = *from.(*net.UDPAddr)
			l.ReceivedDatagram(p, &sender)
		},
	},
	{
		name: "leaks a descriptor", caughtBy: "Shutdown/LeavesNothing", symptom: "descriptor leak",
		release: func(core.Poller) error { return nil },
	},
	{
		name: "leaks a goroutine", caughtBy: "Shutdown/LeavesNothing", symptom: "goroutine leak",
		release: func(p core.Poller) error {
			go func() { select {} }()
			return p.Release()
		},
	},
}

// A process runs only one fault, which may therefore keep its state here.
var (
	wakes  atomic.Int32
	sender net.UDPAddr
)
