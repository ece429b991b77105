// This file owns the life of an exchange: its stages, the events that move it on, and what
// happens as it enters each stage. Only the loop runs this code.

package http1

import (
	"strconv"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

// A lifeStage only grows.
type lifeStage uint8

const (
	unanswered lifeStage = iota
	answering            // the final head has been sent
	answered             // so has the whole answer, but more of the request is to come
	switching            // an upgrade has been accepted, but more of the request is to come
	leaving              // a task will hand the stream over

	// In these stages the exchange is over.
	finished
	handedOver
	refused // the server has answered in the handler's place
	failed
	lifeStages
)

type lifeEvent uint8

const (
	headWent     lifeEvent = iota // the final head has been given to the stream
	answerWent                    // so has the end of the answer
	upgraded                      // the program has accepted an upgrade
	hijacked                      // it has asked for the stream as it is
	taskRan                       // the task that hands the stream over is running
	requestOver                   // the request is whole, or the stream can do without its rest
	programFault                  // a panic, an invalid answer, Abort, or a body over its limit
	clientFault                   // the rest of the request is malformed, cut short or late
	streamLost                    // a reset, a failed write, a stall, or a close, as when a shutdown runs out of time
	lifeEvents
)

// lifeTable gives the stage to which an event leads. An event that is not listed changes
// nothing. The client's FIN and the start of a shutdown end no exchange, so they are not events.
var lifeTable = [lifeStages][lifeEvents]lifeStage{
	unanswered: {headWent: answering, upgraded: switching, hijacked: leaving, programFault: refused, clientFault: refused, streamLost: failed},
	answering:  {answerWent: answered, hijacked: leaving, programFault: failed, clientFault: failed, streamLost: failed},
	// The answer may have promised to keep the connection, which no fault of ours takes back.
	answered:  {requestOver: finished, clientFault: failed, streamLost: failed},
	switching: {requestOver: leaving, programFault: failed, clientFault: failed, streamLost: failed},
	// What the client has sent is now for the next protocol to judge.
	leaving: {taskRan: handedOver, programFault: failed, streamLost: failed},
}

// fire moves the exchange on. Only a fault or a loss has a cause.
func (x *exchange) fire(event lifeEvent, cause error) {
	next := lifeTable[x.life][event]
	if next <= x.life {
		return
	}
	x.life = next
	switch next {
	case answered:
		x.report(nil)
		x.awaitRequest()
	case switching:
		x.awaitRequest()
	case leaving:
		core.Post(x.c.Loop(), func() { x.fire(taskRan, nil) })
	case finished:
		x.release()
		x.stream.Close(nil)
	case handedOver:
		x.handOver()
	case refused:
		x.refuse(cause)
		x.fail(cause)
	case failed:
		x.fail(cause)
	}
}

// Refuse ends the exchange for the client's fault.
func (x *exchange) Refuse(cause error) { x.fire(clientFault, cause) }

// Abort ends the exchange of a stream that is lost.
func (x *exchange) Abort(cause error) { x.fire(streamLost, cause) }

// refuse answers with the status that explains cause.
func (x *exchange) refuse(cause error) {
	status, fields, body := explain(cause)
	head := wire.Response{Status: status, Fields: fieldsOf(fields), Date: dateValue(x.c.Loop().Now()), Length: int64(len(body)), Last: true}
	if x.request.headOnly {
		body = nil
	}
	x.status, x.sent = int16(status), int64(len(body))
	x.stream.SendHead(head, body, true)
}

// explain returns the answer that a server gives in its handler's place.
func explain(cause error) (status int, fields *Header, body []byte) {
	status, reason := 500, "the server could not answer"
	if peers, ok := cause.(*ProtocolError); ok { // a wrapped ProtocolError came from another connection
		status, reason = peers.Status, peers.Reason
	}
	fields = &Header{}
	fields.Add("Content-Type", plainText)
	return status, fields, []byte(strconv.Itoa(status) + " " + statusTexts[status] + ": " + reason + "\n")
}

// fail tells the stream, and everyone who waits for the exchange, that it has failed.
func (x *exchange) fail(cause error) {
	e := x.more()
	x.mu.Lock()
	x.failAnswer(cause)
	next := e.handOver
	x.mu.Unlock()
	x.release()
	x.stream.Close(cause)
	if x.receiving {
		core.Post(x.c.Loop(), func() { x.body.finish(cause, Header{}) })
	}
	x.report(cause)
	if next != nil {
		next.complete(nil, cause)
	}
	if e.transformer != nil {
		core.Post(x.c.Loop(), e.transformer.abandon)
	}
	x.unpark()
}

// A handOver is a request to give the stream to other handlers.
type handOver struct {
	initialize core.Initializer
	complete   func(*core.Channel, error)
	raw        bool // what has come of the request's body is for those handlers too
}

func (x *exchange) handOver() {
	e := x.more()
	next := e.handOver
	var unread []byte
	if x.body != nil && next.raw {
		unread = x.body.takeUnread()
	}
	x.release()
	initialize := func(ch *core.Channel) error { return runInitializer(next.initialize, ch) }
	x.stream.HandOver(initialize, unread, func(ch *core.Channel, err error) {
		x.report(err)
		next.complete(ch, err)
	})
	if x.receiving {
		x.body.finish(ErrBodyClosed, Header{})
	}
	if e.transformer != nil {
		core.Post(x.c.Loop(), e.transformer.abandon)
	}
}
