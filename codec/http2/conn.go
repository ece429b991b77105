// This file owns a connection, in either role: its streams, its start and its end. Only
// the channel's loop touches it.

package http2

import (
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/gyre/gyre/codec"
	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/settings"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// A stage is how far a connection is through its life. It only moves forward.
type stage uint8

const (
	serving  stage = iota
	warned         // a first GOAWAY has been sent, and requests on their way are still taken
	draining       // no stream will be opened, and the connection closes after the last
	closed
)

// awaited is what a connection's timeout is running for.
type awaited uint8

const (
	awaitingNothing awaited = iota
	awaitingSettings
	awaitingBlock // the rest of a header block
	awaitingProbe // any frame, from a server that may have vanished
	awaitingStream
)

type conn struct {
	owner  codec.Owner
	c      *core.Context
	limits *settings.Settings
	// A server has accept, which opens a stream for the request in w. A client has setStreams, which
	// hears how many streams the connection can carry, or zero if it opens no more.
	accept     func(n *conn, id uint32, w *workspace) *Error
	setStreams func(count int)

	streams   []*stream // the open ones, by rising identifier
	channels  int32     // child channels that are open, some perhaps without an open stream
	exchanges int32     // a server's that are not over; a shutdown waits for them, while channels take their own holds
	unsent    int32     // a client's streams whose head, and so identifier, is still to come
	lastID    uint32    // the highest stream that the client has opened
	// lastTaken is the highest stream that a server has not ignored after its GOAWAY.
	lastTaken uint32
	// lastReset is the highest stream that this end has reset or ignored. Frames for closed
	// streams up to it may have crossed that reset, and are no fault.
	lastReset uint32

	peer    peerSettings
	decoder hpack.Decoder
	encoder hpack.Encoder
	block   *openBlock // a header block that waits for CONTINUATION

	sendWindow int32
	unclaimed  int32    // bytes received for which the connection's window has not been reopened
	grown      int32    // how far the windows of the open streams have grown, in all
	starved    []*child // those that wait for sendWindow, longest first

	noise, resets allowance
	timeout       *core.Timeout
	ownStall      time.Duration // the stall timeout that the channel came with
	cause         error         // what the peer's GOAWAY said, if that was an error

	stage     stage
	awaiting  awaited
	greeted   bool // the client's preface has come
	receiving bool // a frame is being handled, and settle will follow
	inHeaders bool // a HEADERS frame has arrived in part
	probing   bool
	heard     bool // a frame has come since the latest stream was opened
	shutdown  bool
	watched   bool // the channel has been given the stall timeout
}

func newConn(limits *settings.Settings) *conn {
	return &conn{limits: limits, peer: assumedSettings, sendWindow: protocolWindow}
}

func (n *conn) isClient() bool { return n.accept == nil }

func (n *conn) OnAdded(c *core.Context) {
	if n.owner.Claim(c, "an HTTP/2 multiplexer") {
		n.c = c
		c.FireError(c.AddBefore(codec.Decoder(frameHeaderSize+maxPayload, n.decode)))
	}
}

func (n *conn) OnActive(c *core.Context) {
	n.timeout, n.greeted, n.ownStall = c.NewInputTimeout(n.expired), n.isClient(), c.Channel().StallTimeout()
	n.greet()
	n.announceCapacity()
	n.settle()
}

// checkSecurity applies RFC 9113, section 9.2. The handshake is over once input has come.
func (n *conn) checkSecurity() *Error {
	if state, _ := handler.TLSState(n.c.Channel()); state != nil && state.Version < tls.VersionTLS12 {
		return connectionFault(CodeInadequateSecurity, "HTTP/2 needs TLS 1.2 or later")
	}
	return nil
}

func (n *conn) OnEvent(c *core.Context, event any) {
	if fin, ok := event.(*handler.TLSBareFIN); ok {
		fin.Accept() // Frames mark their own ends, so nothing cut can pass for whole.
		return
	}
	c.FireEvent(event)
}

var errPeerClosed = fmt.Errorf("http2: the peer closed the connection before the stream had ended: %w", io.ErrUnexpectedEOF)

// OnEOF ends every stream, since a peer that sends nothing more cannot open a window. The
// channel stays until the streams' own channels have delivered what had arrived whole.
func (n *conn) OnEOF(*core.Context) {
	n.stopOpening()
	n.abortStreams(0, cmp.Or(n.cause, errPeerClosed))
	n.block, n.inHeaders = nil, false
	n.settle()
}

func (n *conn) OnError(c *core.Context, err error) {
	switch {
	case errors.Is(err, codec.ErrTruncated): // OnEOF follows.
	case n.isClient():
		c.Fail(err) // The streams get the error, so it needs no logging.
	default:
		c.FireError(err)
	}
	if c.Closing() && n.stage != closed {
		// An encoder's error can arrive inside a stream's own write.
		core.Post(c.Loop(), func() { n.drop(err) })
	}
}

func (n *conn) OnRemoved(c *core.Context) {
	if n.c == c {
		n.drop(cmp.Or(n.cause, c.Channel().Err(), net.ErrClosed))
	}
}

func (n *conn) OnWritability(_ *core.Context, writable bool) {
	if !writable {
		n.watchOutput()
	}
}

// watchOutput gives the channel the stall timeout, which its children inherit. That waits until
// the output backs up or a child opens, since most connections never need it.
func (n *conn) watchOutput() {
	if !n.watched {
		n.watched = true
		_ = n.c.Channel().Configure(n.stallOption(n.limits.StallTimeout)) // Only a closed channel refuses.
	}
}

func (n *conn) stallOption(timeout time.Duration) core.ChannelOption {
	return core.WithStallTimeout(settings.StallFor(n.ownStall, timeout))
}

// OnShutdown has a server send the first of two GOAWAYs. Requests that were sent before
// the client saw it arrive ahead of the answer to the PING, and are all served.
func (n *conn) OnShutdown(c *core.Context) {
	n.shutdown = true
	if !n.isClient() && n.stage == serving {
		n.stage = warned
		n.sendGoAway(max31, CodeNoError, "")
		n.sendFrame(FramePing, 0, 0, shutdownPing[:])
		if _, err := c.Channel().Schedule(shutdownRoundTrip, func() { n.goAway(CodeNoError, "") }); err != nil {
			n.goAway(CodeNoError, "")
		}
	}
	for _, s := range slices.Clone(n.streams) {
		s.consumer.shutdown()
	}
	n.settle()
}

var shutdownPing = [8]byte{'s', 'h', 'u', 't', 'd', 'o', 'w', 'n'}

// OnClose says which streams were taken. Package core then closes their channels, each after
// what has been written to it.
func (n *conn) OnClose(c *core.Context) {
	if n.timeout != nil && n.stage < draining {
		n.sendGoAway(n.lastTaken, CodeNoError, "")
		n.stopOpening()
	}
	c.Close()
}

// goAway tells the peer which streams will be served, and closes once those have ended.
func (n *conn) goAway(code Code, reason string) {
	if n.stage < draining {
		n.sendGoAway(n.lastTaken, code, reason)
		n.stopOpening()
		n.settle()
	}
}

func (n *conn) sendGoAway(last uint32, code Code, reason string) {
	payload := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, last), uint32(code))
	n.sendFrame(FrameGoAway, 0, 0, append(payload, reason...))
}

func (n *conn) stopOpening() {
	if n.stage < draining {
		n.stage = draining
		n.announceCapacity()
	}
}

// capacity returns how many streams a client may have open at once.
func (n *conn) capacity() int {
	if n.stage >= draining {
		return 0
	}
	// A server that allows no stream for now is asked all the same, and can refuse.
	return int(max(min(n.peer.maxStreams, uint32(n.limits.MaxStreams)), 1))
}

func (n *conn) announceCapacity() {
	if n.setStreams != nil {
		n.setStreams(n.capacity())
	}
}

// fail ends the connection for a fault of the peer's.
func (n *conn) fail(fault *Error) {
	if n.stage != closed {
		n.sendGoAway(n.lastTaken, fault.Code, fault.Reason)
		n.drop(fault)
		n.c.Fail(fault)
	}
}

// drop ends every stream, once nothing more can be sent.
func (n *conn) drop(cause error) {
	if n.stage == closed {
		return
	}
	n.stopOpening()
	n.stage, n.block = closed, nil
	n.abortStreams(0, cause)
}

// abortStreams ends the streams above an identifier, and sends nothing.
func (n *conn) abortStreams(above uint32, cause error) {
	first, _ := n.search(above + 1)
	for _, s := range slices.Clone(n.streams[first:]) {
		s.abort(cause)
	}
}

// search returns where a stream is among the open ones, or where it would be.
func (n *conn) search(id uint32) (i int, found bool) {
	i = sort.Search(len(n.streams), func(i int) bool { return n.streams[i].id >= id })
	return i, i < len(n.streams) && n.streams[i].id == id
}

func (n *conn) find(id uint32) *stream {
	if i, found := n.search(id); found {
		return n.streams[i]
	}
	return nil
}

// add opens a stream whose identifier is the highest so far.
func (n *conn) add(s *stream, id uint32) {
	s.id, s.sendWindow, s.window, s.receiveWindow = id, n.peer.window, firstWindow, firstWindow
	n.streams, n.lastID = append(n.streams, s), id
	n.noise.refund(noisePerUse)
	if n.awaiting == awaitingStream {
		n.awaiting = awaitingNothing
	}
}

func (n *conn) remove(s *stream) {
	if i, found := n.search(s.id); found {
		n.streams = slices.Delete(n.streams, i, i+1)
		n.grown -= s.window - firstWindow
	}
	if len(n.streams) == 0 && cap(n.streams) > 16 {
		n.streams = nil
	}
	n.review()
}

// settle sends the data that has waited, and then reviews the connection. It follows each run
// of frames, so that a run costs one look at the timeout.
func (n *conn) settle() {
	if !n.receiving && n.stage != closed {
		n.feedStarved()
		n.review()
	}
}

// review closes a connection that has drained, and sets its hold and its timeout. It calls no
// stream, so a stream may call it.
func (n *conn) review() {
	if n.receiving || n.stage == closed {
		return
	}
	busy := len(n.streams) > 0 || n.channels > 0
	if n.stage == draining && !busy {
		n.stage = closed
		n.c.Close()
		return
	}
	if n.shutdown {
		n.c.SetHeld(n.exchanges > 0 || n.stage == warned)
	}
	want, limit := awaitingNothing, time.Duration(0)
	switch {
	case !n.peer.known:
		want, limit = awaitingSettings, n.limits.HeadTimeout
	case n.block != nil || n.inHeaders:
		want, limit = awaitingBlock, n.limits.HeadTimeout
	case n.probing:
		want, limit = awaitingProbe, probeTimeout
	case !busy:
		want, limit = awaitingStream, n.limits.IdleTimeout
	}
	// A timeout that is no longer wanted keeps running and is ignored, which costs less than
	// stopping it for each request.
	if limit == 0 {
		want = awaitingNothing
	} else if want != n.awaiting {
		n.timeout.Reset(limit)
	}
	n.awaiting = want
}

func (n *conn) expired() {
	was := n.awaiting
	n.awaiting = awaitingNothing
	switch was {
	case awaitingSettings:
		n.fail(timedOut(CodeSettingsTimeout, "the peer's first SETTINGS"))
	case awaitingBlock:
		n.fail(timedOut(CodeEnhanceYourCalm, "the rest of a header block"))
	case awaitingProbe:
		n.fail(timedOut(CodeSettingsTimeout, "any sign of the server"))
	case awaitingStream:
		n.goAway(CodeNoError, "")
	}
}

func timedOut(code Code, what string) *Error {
	return &Error{Code: code, Reason: "timed out waiting for " + what, kind: os.ErrDeadlineExceeded}
}

// probe finds out whether a silent server is still there, so that a dead connection is not
// given request after request. SETTINGS must be answered as PING must, and gRPC's servers do
// not punish a client for them.
func (n *conn) probe() {
	if n.isClient() && !n.heard && !n.probing && n.stage == serving {
		n.probing = true
		n.sendFrame(FrameSettings, 0, 0, nil)
	}
}
