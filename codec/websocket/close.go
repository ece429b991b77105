package websocket

// This file owns the closing handshake (RFC 6455, section 7).
//
// The peer's Close frame is the end of the input, as a FIN is on a plain stream:
// the pipeline gets EOF, and the channel closes once it has no hold. This end's
// Close frame goes out when a close reaches the codec, or when the channel fails.

import (
	"fmt"
	"net"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/core"
)

// closing records how far the closing of a connection has come.
type closing struct {
	shutdown   bool // the group is shutting down
	closeAsked bool // a close has reached the codec, and waits for the handshake
	finAsked   bool // likewise a CloseWrite
	sentClose  bool // this end's Close frame has been written
	sawEOF     bool // the stream has ended, perhaps behind frames that are held
	inputEnded bool // a Close frame, the end of the stream or a fault has ended the input
	peerFault  bool // this codec has failed the channel for something that the peer did
	timed      bool // the close timeout has taken the heartbeat's place
	removed    bool // the codec has left the pipeline
}

// dropping reports whether inbound messages are discarded, because of a close at this end.
func (h *frameCodec) dropping() bool { return h.closing.closeAsked }

// inputOver reports whether input that is kept can never be handled.
func (h *frameCodec) inputOver() bool {
	return h.closing.inputEnded || h.closing.removed || h.context.Closing()
}

func (h *frameCodec) OnShutdown(*core.Context) { h.closing.shutdown = true }

func (h *frameCodec) OnClose(c *core.Context) {
	c.EndWrites()
	h.closing.closeAsked = true
	h.startCloseTimeout()
	h.sayFarewell()
	if !h.closing.sawEOF {
		c.KeepReading()
	}
	h.read(nil) // the peer's Close frame may be among those that a pause held back
}

// OnCloseWrite sends the Close frame. Unlike after OnClose, handlers still get messages.
func (h *frameCodec) OnCloseWrite(c *core.Context) {
	c.EndWrites()
	h.closing.finAsked = true
	h.sayFarewell()
	h.advanceClosing()
}

// OnFlush tells the peer why the channel fails. Every failure is followed by a
// last flush, after the application has had its chance to write from OnError.
// A message that is going out in slices is finished first, and another flush follows it.
func (h *frameCodec) OnFlush(c *core.Context) {
	if !c.Closing() || h.closing.sentClose || h.isSlicing() {
		return
	}
	if cause := c.Channel().Err(); cause != nil {
		h.writeClose(h.explain(cause))
	}
}

// explain returns the status for a channel that has failed.
func (h *frameCodec) explain(cause error) Status {
	if status, ok := statusForFault(cause); ok && h.closing.peerFault {
		return status
	}
	if own, chosen := ownStatusKey.Get(h.context.Channel()); chosen {
		return own
	}
	return statusForFailure(cause)
}

var errStranded = fmt.Errorf("websocket: messages were not sent, as they waited for a last Piece that was never written: %w", net.ErrClosed)

// sayFarewell sends the Close frame of an orderly close. If that gives up messages
// whose writes had been accepted, it fails the channel so that the program knows.
func (h *frameCodec) sayFarewell() {
	stranded := h.writer != nil && len(h.writer.waiting) > 0
	if h.writeClose(h.farewell()); stranded {
		h.context.Fail(errStranded)
	}
}

// farewell returns the status for an orderly close.
func (h *frameCodec) farewell() Status {
	own, chosen := ownStatusKey.Get(h.context.Channel())
	peer := PeerStatus(h.context.Channel())
	switch {
	case chosen:
		return own
	case peer.Code != CodeAbnormalClosure:
		return Status{Code: peer.Code}
	case h.closing.shutdown || h.closing.inputEnded:
		return Status{Code: CodeGoingAway}
	}
	return Status{Code: CodeNormalClosure}
}

func (h *frameCodec) writeClose(status Status) {
	h.writeControl(opClose, status.payload())
	h.closing.sentClose = true
	h.dropWriter()
}

func (h *frameCodec) readClose(payload []byte) error {
	status, err := parseStatus(payload)
	if err != nil {
		return err
	}
	peerStatusKey.Set(h.context.Channel(), status)
	h.endInput()
	return nil
}

// endOfStream takes an EOF that came without a Close frame.
func (h *frameCodec) endOfStream(insideMessage bool) {
	if insideMessage && !h.dropping() {
		h.fail(fmt.Errorf("%w: %w", ErrProtocol, codec.ErrTruncated))
		return
	}
	h.endInput()
}

func (h *frameCodec) endInput() {
	h.closing.inputEnded = true
	if !h.dropping() {
		h.startCloseTimeout()
		h.context.FireEOF()
	}
}

// fail closes the channel for a fault of the peer. OnFlush sends the code.
func (h *frameCodec) fail(err error) {
	h.closing.inputEnded, h.closing.peerFault = true, true
	h.failBehindSlices(err, false)
}

// failBehindSlices fails the channel once no message is going out in slices. After the
// last slice it waits one more turn, in which the writes queued behind that message pass.
func (h *frameCodec) failBehindSlices(cause error, wasSlicing bool) {
	slicing := h.isSlicing()
	if !slicing && !wasSlicing {
		h.context.Fail(cause)
		return
	}
	_, _ = h.context.Channel().Schedule(0, func() { h.failBehindSlices(cause, slicing) }) // fails only once the channel has closed
}

// advanceClosing passes on a close or a CloseWrite once the handshake is complete. The
// server ends the stream first, so that it is the one to keep the TIME_WAIT state.
func (h *frameCodec) advanceClosing() {
	// A client waits for the server's FIN. If it sent anything before that, even TLS's
	// close_notify, a server that has already closed would answer with a reset.
	peerDone := h.closing.inputEnded && (h.closing.sawEOF || !h.config.client)
	switch s := &h.closing; {
	case s.closeAsked && (s.removed || peerDone):
		h.context.Close()
	case s.finAsked && (s.removed || peerDone):
		s.finAsked = false
		h.context.CloseWrite()
	}
}

// startCloseTimeout begins the wait for the next step of the handshake.
func (h *frameCodec) startCloseTimeout() {
	if !h.closing.timed {
		h.closing.timed = true
		h.pulse.stop()
		h.pulse.timeout = h.context.NewOutputTimeout(h.closeTimedOut)
	}
	h.pulse.ask(h.context)
	h.pulse.timeout.Reset(h.config.closeTimeout)
}

func (h *frameCodec) closeTimedOut() {
	switch c := h.context; {
	case h.pulse.peerIsReading(c):
		h.pulse.timeout.Reset(h.config.closeTimeout)
	case !h.closing.closeAsked: // The peer has closed, and a hold has delayed the answer for too long.
		c.Channel().Close()
	case h.closing.inputEnded: // The handshake is complete, and only the server's FIN is missing.
		c.Close()
	default:
		h.fail(fmt.Errorf("%w: no answer to a Close frame in %v", ErrTimeout, h.config.closeTimeout))
	}
}
