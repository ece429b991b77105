//go:build linux

package broken_test

import (
	"io"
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
		name: "leaks a descriptor", caughtBy: "Model/EventOrder", symptom: "descriptor leak",
		release: func(core.Poller) error { return nil },
	},
	{
		name: "leaks a goroutine", caughtBy: "Model/EventOrder", symptom: "goroutine leak",
		release: func(p core.Poller) error {
			go func() { select {} }()
			return p.Release()
		},
	},
}

// wakes counts for the process, which runs only one fault.
var wakes atomic.Int32
