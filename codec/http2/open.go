// This file owns how a client opens a stream.

package http2

import (
	"fmt"

	"github.com/gyre/gyre/codec/internal/multiplex"
	"github.com/gyre/gyre/core"
)

var (
	errNoMoreStreams = fmt.Errorf("http2: the connection opens no more streams: %w", multiplex.ErrRefused)
	errStreamLimit   = fmt.Errorf("http2: the server allows no more streams at once: %w", core.ErrTooManyChannels)
)

// open opens the channel of a stream, which gets its identifier when it sends its head.
func (n *conn) open(s *stream, e *child, initialize core.Initializer) error {
	switch {
	case n.stage >= draining:
		return errNoMoreStreams
	case len(n.streams)+int(n.unsent) >= n.capacity():
		return errStreamLimit
	}
	s.conn, s.consumer = n, e
	n.unsent++
	return e.open(s, e, initialize)
}

// sendRequest sends the workspace's block as the head of a request. Its message must have
// been checked.
func (s *stream) sendRequest(w *workspace) error {
	n, m := s.conn, &w.message
	switch {
	case n.stage >= draining || s.gone:
		return errNoMoreStreams
	case w.block.Size() > int64(n.peer.maxList):
		return invalid(fmt.Sprintf("the head is over the server's limit of %d bytes", n.peer.maxList))
	case m.protocol != nil && n.peer.known && !n.peer.connectProtocol:
		return invalid("the server does not take an extended CONNECT")
	}
	n.unsent--
	n.add(s, (n.lastID+1)|1)
	n.heard = false
	s.headSent, s.askedHead, s.askedConnect = true, string(m.method) == "HEAD", m.isConnect()
	s.appendBlock(w, m.ends)
	n.flush(w)
	if s.id == max31 {
		n.stopOpening()
	}
	n.review()
	return nil
}
