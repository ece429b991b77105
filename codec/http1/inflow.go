// This file owns the way of a request's body into an exchange: its pace, its timeout, and
// what becomes of it after the answer. Only the loop runs this code, unless it says otherwise.

package http1

import (
	"io"
	"time"

	"github.com/gyre/gyre/codec/internal/wire"
	"github.com/gyre/gyre/core"
)

const (
	// maxDiscard is how much of an unwanted body is worth reading to keep its connection.
	maxDiscard = 256 << 10
	// maxKept is how much of a body is kept for the program after the answer. It is more than
	// maxDiscard, so that no connection that is kept has to wait for a reader.
	maxKept = 2 * maxDiscard
)

type inflow struct {
	period   time.Duration // the body timeout
	timeout  *core.Timeout
	patience *core.Timer
	credited int64 // how many bytes the stream knows to have been taken
	progress int   // how many have come since the timeout was reset
	full     bool  // the program is behind, so the peer should wait
}

// Data takes a piece of the body.
func (x *exchange) Data(p []byte) {
	if x.life >= finished {
		return
	}
	e := x.more()
	e.progress += len(p)
	if e.progress >= bodyStride {
		x.awaitBody()
	}
	x.body.push(p)
	x.settleBody()
}

// End takes the end of the body.
func (x *exchange) End(trailer wire.Fields) {
	if x.life >= finished {
		return
	}
	x.receiving = false
	x.awaitBody()
	x.body.finish(io.EOF, asHeader(trailer).Clone())
	x.fire(requestOver, nil)
}

// bodyWanted may be called on any goroutine.
func (x *exchange) bodyWanted() {
	if x.body != nil {
		onLoop(x.c.Loop(), func() {
			x.sendContinue()
			x.awaitBody()
			x.settleBody()
		})
	}
}

// bodyChanged may be called on any goroutine.
func (x *exchange) bodyChanged() { onLoop(x.c.Loop(), x.settleBody) }

func (x *exchange) sendContinue() {
	if x.continueOwed && x.life == unanswered {
		x.continueOwed = false
		x.stream.SendHead(wire.Response{Status: 100, Length: unknownLength}, nil, false)
		x.awaitBody()
	}
}

// discardLimit is the size past which a body is not read just to keep a connection.
func (x *exchange) discardLimit() int64 { return max(x.body.state().limit, maxDiscard) }

// forecast tells the stream, in the answer's head, what will become of the rest of the request.
func (x *exchange) forecast(head *wire.Response, whole bool) {
	state := x.body.state()
	goesOn := !whole && head.Status < 300 && !state.closed
	if goesOn {
		x.sendContinue() // the handler may read the body later, when a 100 could no longer be sent
	}
	head.Unwanted = !goesOn && !state.streamed
	head.Last = x.continueOwed || x.body.length > x.discardLimit()
	x.continueOwed = false
}

// awaitRequest follows the answer's end.
func (x *exchange) awaitRequest() {
	if !x.receiving {
		x.fire(requestOver, nil)
		return
	}
	x.settleBody()
	x.dropUnwantedBody()
}

// dropUnwantedBody stops waiting for the rest of a body that only the connection's next
// request would need, if there will be none. A task lets the input that is at hand arrive.
func (x *exchange) dropUnwantedBody() {
	if x.life != answered || x.stream.Discards() {
		return
	}
	core.Post(x.c.Loop(), func() {
		if x.life == answered && !x.body.state().taken {
			_ = x.body.Close()
		}
		x.settleBody()
	})
}

// settleBody lets the peer send as much as the program has made room for.
func (x *exchange) settleBody() {
	if x.life >= finished || x.body == nil {
		return
	}
	e, state := x.more(), x.body.state()
	leftOver := (x.life == answered || x.life == switching) && !state.streamed
	switch {
	case !leftOver:
	case state.closed && x.life == answered && !x.stream.Discards():
		x.fire(requestOver, nil)
		return
	case state.closed && state.pushed > x.discardLimit():
		x.Refuse(bodyTooLarge(x.discardLimit()))
		return
	case state.unread <= maxKept:
		state.unread, state.full = 0, false
	case !state.taken:
		_ = x.body.Close()
		return
	case e.patience == nil && e.period > 0: // nothing tells a goroutine that has answered and gone from one that will read on
		e.patience, _ = x.c.Channel().Schedule(e.period, func() { _ = x.body.Close() }) // only a closed channel refuses
	}
	wasFull := e.full
	e.full = state.full && x.receiving
	credit := max(state.pushed-int64(state.unread)-e.credited, 0)
	if wasFull && !e.full || credit > 0 && x.stream.HoldsBack() {
		x.awaitBody() // the wait has been ours until now
	}
	if e.patience != nil && !e.full {
		e.patience.Cancel()
		e.patience = nil
	}
	if state.taken || state.closed || leftOver {
		e.credited += credit
		x.stream.Taken(int(credit))
	}
}

// full reports whether the program is behind with the body.
func (x *exchange) full() bool { return x.receiving && x.more().full }

// awaitBody gives the client a whole period for the next stride of its body, or stops the
// timeout if nothing is awaited. What follows a CONNECT is no body.
func (x *exchange) awaitBody() {
	if x.body == nil {
		return
	}
	e := x.more()
	e.progress = 0
	switch {
	case x.receiving && x.life < leaving && e.period > 0 && !x.request.connect:
		if e.timeout == nil {
			e.timeout = x.c.NewInputTimeout(x.bodyExpired)
		}
		e.timeout.Reset(e.period)
	case e.timeout != nil:
		e.timeout.Stop()
	}
}

func (x *exchange) bodyExpired() {
	if x.continueOwed || x.full() || x.stream.HoldsBack() {
		x.awaitBody()
	} else {
		x.Refuse(timedOut(408, "the request's body"))
	}
}

// release gives up the timers, and the share of the input budget, of an exchange that is over.
func (x *exchange) release() {
	if x.body != nil {
		x.awaitBody()
		x.body.disown()
	}
	if e := x.extras.Load(); e != nil && e.patience != nil {
		e.patience.Cancel()
	}
	if x.counted > 0 {
		x.c.Channel().CountInput(-int(x.counted))
	}
}
