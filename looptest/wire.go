// This file owns the wire: the in-memory endpoint that stands for a socket.

package looptest

import (
	"bytes"
	"io"
	"math"
	"net"
	"syscall"

	"github.com/gyre/gyre/core"
)

const (
	unlimited = math.MaxInt
	// pairBuffer is how much may wait for one end of a pair.
	pairBuffer = 64 << 10
)

type address string

func (address) Network() string  { return "memory" }
func (a address) String() string { return string(a) }

// wire is the endpoint of a Channel. Its peer is another wire, or else the test.
type wire struct {
	driver *driver
	link   core.Link
	peer   *wire
	ready  bool // it is in the driver's list
	closed bool

	reading  bool
	input    [][]byte // what the peer's wire has sent, and the channel has yet to read
	unread   int      // the bytes in input
	inputErr error    // the FIN or error behind input, until it is reported

	output []byte
	room   int  // how much more the test lets the peer take
	owes   bool // a send was short, so the link must be told when there is room
	ended  bool // the peer has been sent FIN or a reset
}

func newWire(d *driver) *wire { return &wire{driver: d, room: unlimited} }

func (*wire) LocalAddr() net.Addr  { return address("local") }
func (*wire) RemoteAddr() net.Addr { return address("remote") }

func (w *wire) SetReading(on bool) {
	w.reading = on
	if on && (w.unread > 0 || w.inputErr != nil) {
		w.markReady()
	}
}

// Unread implements [core.UnreadReporter].
func (w *wire) Unread() (int, error) { return w.unread, nil }

// Unacked implements [core.AckReporter]. What the peer takes, it acknowledges at once.
func (*wire) Unacked() (int, error) { return 0, nil }

func (w *wire) Send(chunks [][]byte) (sent int, _ error) {
	if w.peer != nil && w.peer.closed {
		return 0, syscall.EPIPE
	}
	for _, chunk := range chunks {
		n := min(len(chunk), w.sendable())
		if w.peer == nil {
			w.output = append(w.output, chunk[:n]...)
		} else if n > 0 {
			w.peer.queueInput(chunk[:n])
		}
		sent += n
		if w.room != unlimited {
			w.room -= n
		}
		w.owes = n < len(chunk)
		if w.owes {
			break
		}
	}
	return sent, nil
}

func (w *wire) sendable() int {
	if w.peer == nil {
		return w.room
	}
	return min(w.room, max(pairBuffer-w.peer.unread, 0))
}

func (w *wire) CloseWrite() error {
	if !w.ended && w.peer != nil {
		w.peer.endInput(io.EOF)
	}
	w.ended = true
	return nil
}

func (w *wire) Close(reset bool) error {
	if w.peer != nil {
		if reset {
			w.peer.endInput(syscall.ECONNRESET)
		} else if !w.ended {
			w.peer.endInput(io.EOF)
		}
		w.peer.markReady() // a send that waits for room must fail
	}
	w.closed, w.reading, w.owes, w.ended = true, false, false, true
	w.input, w.unread = nil, 0
	return nil
}

func (w *wire) deliver(piece []byte) {
	w.link.Received(piece)
	w.link.BatchEnded()
}

func (w *wire) queueInput(piece []byte) {
	w.input, w.unread = append(w.input, bytes.Clone(piece)), w.unread+len(piece)
	w.markReady()
}

// endInput queues FIN or an error behind the reads that wait.
func (w *wire) endInput(err error) {
	if w.inputErr == nil {
		w.inputErr = err
		w.markReady()
	}
}

func (w *wire) markReady() {
	if !w.ready {
		w.ready, w.driver.ready = true, append(w.driver.ready, w)
	}
}

// serve tells the link of room, input and the input's end, as a transport would. It
// returns whether there was anything to tell.
func (w *wire) serve() (moved bool) {
	if w.peer != nil && (w.peer.closed || w.sendable() > 0) {
		moved = w.reportRoom()
	}
	for w.reading && len(w.input) > 0 {
		piece := w.input[0]
		w.input[0], w.input, w.unread = nil, w.input[1:], w.unread-len(piece)
		if w.peer != nil {
			w.peer.markReady()
		}
		w.deliver(piece)
		moved = true
	}
	if err := w.inputErr; err != nil && w.reading {
		w.inputErr = nil
		w.link.ReadFailed(err)
		moved = true
	}
	return moved
}

// reportRoom tells the link that it may send again, if its last send was short. It
// returns whether it did.
func (w *wire) reportRoom() bool {
	owed := w.owes
	w.owes = false
	if owed {
		w.link.Sent(0, nil)
	}
	return owed
}
