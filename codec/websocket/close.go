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
	"github.com/gyre/gyre/handler"
)

// closing records how far the end of a connection has come. Each stage only moves forward.
type closing struct {
	code   Code // what an orderly close says, unless the program has chosen
	input  inputStage
	stream streamStage
	output outputStage
}

// An inputStage is how far the peer's frames have come.
type inputStage uint8

const (
	inputOpen    inputStage = iota
	inputClosed             // a Close frame or the end of the stream has been read
	inputFaulted            // the codec has failed the channel for something that the peer did
)

// A streamStage is what has become of the bytes under the frames. Frames that a pause
// holds back may still come before their end.
type streamStage uint8

const (
	streamOpen    streamStage = iota
	streamCutting             // TLS has announced a FIN without close_notify
	streamCut                 // that FIN has come
	streamEnded               // a clean EOF has come
	streamLeft                // the codec has left the pipeline
)

// An outputStage is how far this end's frames have come. In all but the first, the Close
// frame has been written.
type outputStage uint8

const (
	outputOpen       outputStage = iota
	outputFINWaits               // a CloseWrite waits for the handshake
	outputDone                   // nothing waits
	outputCloseWaits             // a close waits for the handshake, and messages are dropped meanwhile
)

func (s *closing) sentClose() bool { return s.output != outputOpen }
func (s *closing) dropping() bool  { return s.output == outputCloseWaits }
func (s *closing) sawEOF() bool    { return s.stream == streamCut || s.stream == streamEnded }

// begun reports whether the close timeout has taken the heartbeat's place.
func (s *closing) begun() bool { return s.input != inputOpen || s.dropping() }

// takesInput reports whether any more frames can be handled.
func (s *closing) takesInput() bool { return s.input == inputOpen && s.stream != streamLeft }

func (h *frameCodec) OnShutdown(*core.Context) {
	if h.closing.input == inputOpen {
		h.closing.code = CodeGoingAway
	}
}

// OnEvent lets TLS end without close_notify, since the Close frame shows that nothing is missing.
func (h *frameCodec) OnEvent(c *core.Context, event any) {
	if fin, ok := event.(*handler.TLSBareFIN); ok {
		fin.Accept()
		h.closing.stream = streamCutting
	} else {
		c.FireEvent(event)
	}
}

func (h *frameCodec) OnEOF(*core.Context) {
	switch h.closing.stream {
	case streamOpen:
		h.closing.stream = streamEnded
	case streamCutting:
		h.closing.stream = streamCut
	}
	h.read(nil)
}

func (h *frameCodec) OnClose(c *core.Context) {
	c.EndWrites()
	h.behindSlices(false, func() {
		h.sayFarewell(outputCloseWaits)
		h.startTimeout(h.config.closeTimeout)
		c.KeepReading()
		h.read(nil) // The peer's Close frame may be among those that a pause held back.
	})
}

// OnCloseWrite sends the Close frame. Unlike after OnClose, handlers still get messages.
func (h *frameCodec) OnCloseWrite(c *core.Context) {
	c.EndWrites()
	h.behindSlices(false, func() {
		h.sayFarewell(outputFINWaits)
		h.advanceClosing()
	})
}

var errStranded = fmt.Errorf("websocket: messages were not sent, as they waited for a last Piece that was never written: %w", net.ErrClosed)

// sayFarewell sends the Close frame of an orderly close. If that gives up messages whose
// writes had been accepted, it fails the channel so that the program knows.
func (h *frameCodec) sayFarewell(next outputStage) {
	c := h.owner.Context()
	status, chosen := ownStatusKey.Get(c.Channel())
	if !chosen {
		status.Code = h.closing.code
	}
	stranded := h.writer != nil && len(h.writer.waiting) > 0
	h.writeClose(status, next)
	if stranded {
		c.Fail(errStranded)
	}
}

// OnFlush tells the peer why the channel fails. Every failure is followed by a
// last flush, after the application has had its chance to write from OnError.
// A message that is going out in slices is finished first, and another flush follows it.
func (h *frameCodec) OnFlush(c *core.Context) {
	if !c.Closing() || h.closing.sentClose() || h.isSlicing() {
		return
	}
	if cause := c.Channel().Err(); cause != nil {
		h.writeClose(h.explain(cause), outputDone)
	}
}

// explain returns the status for a channel that has failed.
func (h *frameCodec) explain(cause error) Status {
	if status, ok := statusForFault(cause); ok && h.closing.input == inputFaulted {
		return status
	}
	if own, chosen := ownStatusKey.Get(h.channel()); chosen {
		return own
	}
	return statusForFailure(cause)
}

// writeClose moves the output on to next, with a Close frame unless one has been sent.
func (h *frameCodec) writeClose(status Status, next outputStage) {
	sent := h.closing.sentClose()
	h.closing.output = max(h.closing.output, next)
	if sent {
		return
	}
	if h.owes {
		h.writeOwed()
	}
	h.writeFrame(finalBit|opClose, status.payload())
	h.dropWriter()
}

func (h *frameCodec) readClose(payload []byte) error {
	status, err := parseStatus(payload)
	if err != nil {
		return err
	}
	peerStatusKey.Set(h.channel(), status)
	h.endInput(status.Code)
	return nil
}

// endOfStream takes an EOF that came without a Close frame.
func (h *frameCodec) endOfStream(insideMessage bool) {
	switch {
	case h.closing.dropping():
		h.endInput(CodeGoingAway)
	case insideMessage:
		h.fail(fmt.Errorf("%w: %w", ErrProtocol, codec.ErrTruncated))
	case h.closing.stream == streamCut:
		h.fail(handler.ErrTLSTruncated)
	default:
		h.endInput(CodeGoingAway)
	}
}

// endInput passes EOF on. answer is the code for this end's Close frame.
func (h *frameCodec) endInput(answer Code) {
	h.closing.input, h.closing.code = inputClosed, answer
	if !h.closing.dropping() {
		h.startTimeout(h.config.closeTimeout)
		h.owner.Context().FireEOF()
	}
}

// fail closes the channel for a fault of the peer. OnFlush sends the code.
func (h *frameCodec) fail(err error) {
	h.closing.input = inputFaulted
	h.behindSlices(false, func() { h.owner.Context().Fail(err) })
}

// behindSlices calls then once no message is going out in slices. After the last slice it
// waits one more turn, in which the writes queued behind that message pass.
func (h *frameCodec) behindSlices(wasSlicing bool, then func()) {
	slicing := h.isSlicing()
	if !slicing && !wasSlicing {
		then()
		return
	}
	_, _ = h.channel().Schedule(0, func() { h.behindSlices(slicing, then) }) // fails only once the channel has closed
}

// advanceClosing passes on a close or a CloseWrite once the handshake is complete. The
// server ends the stream first, so that it is the one to keep the TIME_WAIT state.
func (h *frameCodec) advanceClosing() {
	s := &h.closing
	// A client waits for the server's FIN. If it sent anything before that, even TLS's
	// close_notify, a server that has already closed would answer with a reset.
	complete := s.stream == streamLeft || s.input != inputOpen && (s.sawEOF() || !h.config.client)
	switch {
	case complete && s.output == outputCloseWaits:
		h.owner.Context().Close()
	case complete && s.output == outputFINWaits:
		s.output = outputDone
		h.owner.Context().CloseWrite()
	}
}

func (h *frameCodec) closeTimedOut() {
	c, limit := h.owner.Context(), h.config.closeTimeout
	switch who, _ := c.WaitingFor(); {
	case h.closing.input == inputOpen:
		h.fail(fmt.Errorf("%w: no answer to a Close frame in %v", ErrTimeout, limit))
	case h.closing.input == inputFaulted: // The channel is about to fail.
	case h.closing.dropping(): // The handshake is complete, and only the server's FIN is missing.
		c.Close()
	case who == core.Ourselves: // The program is still working on what the peer sent.
		h.startTimeout(limit)
	case who == core.Peer:
		h.fail(fmt.Errorf("%w: the peer has sent a Close frame, and read nothing for %v", ErrTimeout, limit))
	default: // A handler has kept the EOF, and has left the peer without an answer.
		c.Channel().Close()
	}
}
