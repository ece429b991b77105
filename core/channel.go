package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"
)

// phase is a stage in a channel's life. It only moves forward.
type phase uint8

const (
	phaseOpen     phase = iota
	phaseClosing        // sending what is left, and discarding input
	phaseClosed         // the socket is gone, and the handlers have yet to hear
	phaseFinished       // inactive has been delivered
)

// These flags are what other goroutines may know of a channel.
const (
	flagUnwritable uint32 = 1 << iota
	flagSealed            // Channel's own writes are refused
	flagThrottled         // reading waits for the backlog to shrink
	flagClosing
	flagClosed
	flagFinished
)

// A Channel is one connection or datagram socket. It stays on one loop for
// life, where its events and outbound operations run.
//
// Any goroutine may call its methods. On the loop they take effect at once, and
// from elsewhere they are queued, but never out of the order they were made in.
// Two things follow. Another goroutine's write can land between two of a
// handler's, so a frame must be one write, or be made by an encoder. And what a
// task does to a channel is ordered by when it runs, not by when it was queued.
type Channel struct {
	loop     *Loop
	config   *channelConfig
	endpoint Endpoint
	pipeline Pipeline

	backlog    atomic.Int64 // unsent bytes, or far below zero once writes are refused
	flags      atomic.Uint32
	pauses     atomic.Int32
	holds      atomic.Int32
	queuedOps  atomic.Int32
	attributes atomic.Pointer[attribute]
	shared     *sharedParts // guarded by loop.mu
	slot       int32        // guarded by the group's mu

	// The rest belongs to the loop.
	depth    int16 // of outbound handlers on the stack
	phase    phase
	out      sendQueue
	unposted int64 // change in the backlog that others cannot see yet
	extra    *extras
	input    inputState
	output   outputState
	service  serviceState
}

// serviceState says what the loop owes a channel.
type serviceState struct {
	writes   bool // output is waiting
	notices  bool // an event or a step of closing is waiting
	listed   bool // in the loop's due list
	attended bool // about to be served without being listed
}

// sharedParts are made when first needed, to keep idle channels small.
type sharedParts struct {
	firstOp, lastOp *channelOp
	closed          *Future[struct{}]
	room            chan struct{} // closed when the channel turns writable
	cause           error
	writeErr        error // why the output ended before the input
	runningOp       bool  // the loop's own
}

// extras are the loop's own parts that most channels never need.
type extras struct {
	sending      *Future[struct{}] // of the Send that is passing through the pipeline
	gates        map[*Context]*gate
	timers       *Timer
	marks        []mark
	held         []parcel // input that arrived during a pause
	heldBytes    int
	demands      int
	errors       []error // for OnError
	writeErr     error
	readErr      error
	watch        outputWatch
	onUnheld     func()
	onFinished   func()
	beforeFirst  *Context
	afterLast    *Context
	failed       bool
	droppedWrite bool
	toldShutdown bool
	copiesFiles  bool
}

func (ch *Channel) extras() *extras {
	if ch.extra == nil {
		ch.extra = &extras{}
	}
	return ch.extra
}

func (ch *Channel) sharedLocked() *sharedParts {
	if ch.shared == nil {
		ch.shared = &sharedParts{}
	}
	return ch.shared
}

// Loop returns the channel's loop.
func (ch *Channel) Loop() EventLoop { return ch.loop.driver }

// Pipeline returns the channel's handlers.
func (ch *Channel) Pipeline() *Pipeline { return &ch.pipeline }

// LocalAddr returns this end's address, also after the channel has closed.
func (ch *Channel) LocalAddr() net.Addr { return ch.endpoint.LocalAddr() }

// RemoteAddr returns the peer's address, also after the channel has closed. It
// is nil for a channel of [Group.ListenPacket].
func (ch *Channel) RemoteAddr() net.Addr { return ch.endpoint.RemoteAddr() }

// Active reports whether the socket is still open.
func (ch *Channel) Active() bool { return ch.flags.Load()&flagClosed == 0 }

// Schedule is [EventLoop.Schedule] for a timer that ends with the channel. A
// panic in task closes the channel.
func (ch *Channel) Schedule(delay time.Duration, task func()) (*Timer, error) {
	return ch.schedule(delay, 0, task)
}

// ScheduleAtFixedRate is the periodic form of [Channel.Schedule].
func (ch *Channel) ScheduleAtFixedRate(delay, period time.Duration, task func()) (*Timer, error) {
	if err := checkPeriod(period); err != nil {
		return nil, err
	}
	return ch.schedule(delay, period, task)
}

func (ch *Channel) schedule(delay, period time.Duration, task func()) (*Timer, error) {
	if !ch.Active() {
		return nil, closedError(ch.Err())
	}
	return ch.loop.schedule(delay, period, task, &timerOwner{ch: ch})
}

// attach closes the socket if it fails.
func (ch *Channel) attach(socket io.Closer) (err error) {
	if ch.endpoint, err = ch.loop.driver.Attach(socket, (*link)(ch)); err != nil {
		_ = socket.Close()
		return err
	}
	if _, ok := ch.endpoint.(DatagramSender); ch.config.datagrams && !ok {
		err = TransportInfo{Name: ch.loop.group.info.Name, Lacks: CapDatagrams}.require(CapDatagrams)
	} else if !ch.loop.group.enroll(ch) {
		err = ErrShutdown
	}
	if err != nil {
		_ = ch.endpoint.Close(false)
		return err
	}
	ch.loop.counters.channels.Add(1)
	return nil
}

// activate runs the initializer, tells the handlers and starts reading.
func (ch *Channel) activate(initialize Initializer) error {
	if err := ch.runInitializer(initialize); err != nil {
		if ch.out.written == 0 {
			ch.terminate(err, false)
		} else { // it has a refusal to send
			ch.input.started = true
			ch.beginClosing(err)
		}
		return err
	}
	ch.pipeline.activate()
	ch.input.started = true
	ch.syncReading()
	return nil
}

func (ch *Channel) runInitializer(initialize Initializer) (err error) {
	if initialize == nil {
		return nil
	}
	defer func() {
		if value := recover(); value != nil {
			err = newPanicError(value)
		}
	}()
	return initialize(ch)
}

// noteWrites has the channel's output sent when the batch or run of tasks ends.
func (ch *Channel) noteWrites() {
	ch.service.writes = true
	ch.list()
}

// notify has the channel's state looked at then. Events wait for that moment,
// so that none enters a handler in the middle of its own call.
func (ch *Channel) notify() {
	ch.service.notices = true
	ch.list()
}

// notifyFromAnywhere runs change on the loop, and then notify.
func (ch *Channel) notifyFromAnywhere(change func()) {
	if ch.loop.InEventLoop() {
		change()
		ch.notify()
		return
	}
	ch.loop.post(followUp(func() {
		change()
		ch.notify()
	}))
}

func (ch *Channel) list() {
	if !ch.service.listed && !ch.service.attended {
		ch.service.listed = true
		ch.loop.due = append(ch.loop.due, ch)
		ch.loop.wake()
	}
}

// serveDue serves the listed channels. Those that this lists wait for the next
// call, so that no channel can keep the loop to itself.
func (l *Loop) serveDue() {
	if len(l.due) == 0 {
		return
	}
	due := l.due
	l.due, l.spareDue = l.spareDue, nil
	for i, ch := range due {
		due[i] = nil
		ch.service.listed = false
		ch.serve()
	}
	l.spareDue = due[:0]
}

// serve delivers what is waiting, sends what was written, and takes closing on.
func (ch *Channel) serve() {
	state := &ch.service
	state.attended = true
	ch.loop.scratch.sentDirectly = 0
	if state.notices {
		state.notices = false
		ch.deliverNotices()
	}
	if ch.phase < phaseClosed {
		if state.writes && ch.pipeline.events&onFlush != 0 {
			ch.flushHandlers(nil)
		}
		state.writes = false
		ch.transmit()
		ch.settleOutput()
	}
	if ch.phase == phaseClosed {
		ch.finish()
	}
	state.attended = false
	if (state.writes || state.notices) && ch.phase != phaseFinished {
		ch.list()
	}
}

func (ch *Channel) deliverNotices() {
	if ch.phase == phaseOpen {
		ch.deliverErrors()
		ch.resumeInput()
		ch.closeIfWanted()
	}
	ch.syncReading()
}

func (ch *Channel) deliverErrors() {
	if ch.extra == nil {
		return
	}
	waiting := ch.extra.errors
	ch.extra.errors = nil
	for _, err := range waiting {
		ch.pipeline.fireError(nil, err)
	}
}

// raise has err delivered to OnError when the channel is next served.
func (ch *Channel) raise(err error) {
	extra := ch.extras()
	extra.errors = append(extra.errors, err)
	ch.notify()
}

// containPanic is deferred around a channel's user code.
func (ch *Channel) containPanic() { ch.recovered(recover()) }

func (ch *Channel) recovered(value any) {
	if value == nil {
		return
	}
	err := newPanicError(value)
	if future := ch.sending(); future != nil {
		future.fail(err)
	}
	ch.fail(err)
}

func (ch *Channel) logFailure(message string, err error) {
	level, attrs := slog.LevelWarn, []any{"local", fmt.Sprint(ch.LocalAddr()), "remote", fmt.Sprint(ch.RemoteAddr()), "error", err}
	if errors.Is(err, ErrTooManyChannels) {
		level = slog.LevelDebug // a limit at work, which peers could make a flood of
	}
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		level, attrs = slog.LevelError, append(attrs, "stack", string(panicked.Stack))
	}
	ch.loop.log().Log(context.Background(), level, message, attrs...)
}

// opError gives an I/O error the same shape on every transport.
func (ch *Channel) opError(op string, err error) *net.OpError {
	return &net.OpError{Op: op, Net: ch.config.network, Source: ch.LocalAddr(), Addr: ch.RemoteAddr(), Err: bareError(err)}
}
