// This file owns the ways in which a server's connection ends: timeouts, failures,
// and leaving HTTP.

package http1

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/gyre/gyre/core"
)

// await starts the timeout if what the connection waits for has changed.
func (s *serverConn) await() {
	limits, x := s.server.limits, s.current
	var want awaited
	var timeout time.Duration
	switch {
	case x == nil && s.in.held.Len() == 0:
		want, timeout = awaitingRequest, limits.IdleTimeout
	case x == nil:
		want, timeout = awaitingHead, limits.HeadTimeout
	case s.parser.inBody() && !x.awaitsContinue():
		want, timeout = awaitingBody, limits.BodyTimeout
	case s.in.ended:
		want, timeout = awaitingAnswer, limits.IdleTimeout
	}
	s.awaiting.change(want, s.timeout, timeout)
}

func (x *exchange) awaitsContinue() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.continueOwed
}

// expired acts on the timeout, according to what the connection was waiting for.
func (s *serverConn) expired() {
	was := s.awaiting
	s.awaiting = awaitingNothing
	written, sent := s.c.Progress()
	switch {
	case was == awaitingNothing || s.closed || s.in.removed:
	case was == awaitingHead:
		s.fail(timedOut(408, "the request's head"))
	case was == awaitingBody:
		s.fail(timedOut(408, "the request's body"))
	case was == awaitingAnswer && s.current.lastOutput == written && written == sent:
		s.fail(timedOut(503, "the answer, after the client's FIN"))
	case was == awaitingAnswer:
		s.current.lastOutput = written
		fallthrough
	case written > sent && s.server.limits.StallTimeout > 0: // the client is still being answered
		s.watchOutput()
		s.await()
	default:
		// No status is sent, since a client could take it for the answer to a request
		// that is on its way.
		s.close()
	}
}

// watchOutput gives the channel the stall timeout, the first time that its output
// backs up. Most connections never need it.
func (s *serverConn) watchOutput() {
	if !s.watched && !s.closed && !s.in.removed {
		s.watched = true
		limitStalls(s.c.Channel(), s.server.limits.StallTimeout)
	}
}

// close ends the connection after its last answer.
func (s *serverConn) close() {
	if x := s.current; x != nil && x.handOver == nil {
		s.endExchange()
	}
	s.drop(errClientGone)
	s.c.Close()
}

// fail ends the connection for a cause, with a status if nothing has been sent.
func (s *serverConn) fail(cause error) {
	if s.closed {
		return
	}
	refusable, unframed, asked := true, false, terms{}
	if x := s.current; x != nil {
		x.abort(cause)
		x.mu.Lock()
		refusable, asked = x.refusable, x.terms
		unframed = !refusable && x.stage == messageFailed && x.framer.framing == framingUntilClose
		x.mu.Unlock()
	}
	if refusable {
		status, reason := 500, "the server could not answer"
		if peers, ok := cause.(*ProtocolError); ok { // a wrapped ProtocolError came from another connection
			status, reason = peers.Status, peers.Reason
		}
		s.c.WriteBytes(appendRefusal(nil, status, reason, asked, dateLine(s.c.Loop().Now())))
	}
	s.drop(cause)
	if errors.Is(cause, ErrInvalidMessage) {
		s.c.FireError(cause) // the program's own fault is logged
	}
	if s.c.Fail(cause); unframed {
		s.c.Channel().Abort(cause) // after a FIN the client would take the cut body for a whole one
	}
}

// refusePlaintext answers 400 if err is a TLS handshake that failed because the client
// sent a plain request. The error holds the connection under TLS for that purpose.
func refusePlaintext(c *core.Context, err error) {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	if !ok || record.Conn == nil {
		return
	}
	start := record.RecordHeader[:]
	if method := span(start, &tokenBytes); method == len(start) || method > 0 && start[method] == ' ' {
		asked := terms{headOnly: string(start) == "HEAD "}
		_, _ = record.Conn.Write(appendRefusal(nil, 400, "this port speaks HTTPS, not plain HTTP", asked, dateLine(c.Loop().Now()))) // it only buffers, and cannot fail
		c.Flush()
	}
}

// drop tells the request in flight that its connection is over.
func (s *serverConn) drop(cause error) {
	x := s.current
	s.current, s.closed = nil, true
	if s.timeout != nil {
		s.timeout.Stop()
	}
	if x == nil {
		return
	}
	x.abort(cause)
	x.mu.Lock()
	next := x.handOver
	x.mu.Unlock()
	if next != nil {
		next.complete(nil, cause)
	}
	if x.body != nil {
		x.body.finish(cause, Header{})
	}
}

// leave gives the connection to the handlers of another protocol.
func (s *serverConn) leave(next *handOver) {
	ch, x := s.c.Channel(), s.current
	if s.c.Closing() {
		s.drop(closedError(ch))
		return
	}
	restoreStalls(ch)
	if err := runInitializer(next.initialize, ch); err != nil {
		s.fail(err)
		return
	}
	var unread []byte
	if x.body != nil && next.atOnce {
		unread = x.body.takeUnread()
		x.body.finish(ErrBodyClosed, Header{})
	}
	s.endExchange()
	s.timeout.Stop()
	s.c.Remove()
	if len(unread) > 0 {
		s.c.FireBytes(unread)
	}
	next.complete(ch, nil)
}
