package netconn

// This file owns the end of a connection, and the wait for its output to reach the kernel.

import (
	"os"
	"time"

	"github.com/gyre/gyre/core"
)

// lateClose is how long Close waits at least, if there is a write deadline. Package tls
// sets that deadline to the present just before it closes.
const lateClose = time.Second

// CloseWrite sends FIN after what has been written. Reading goes on, and writes
// fail with [syscall.EPIPE].
func (c *Conn) CloseWrite() error {
	err := c.whileOpen("close", func() {
		c.writeClosed = true
		c.interruptWrite()
	})
	if err == nil {
		c.afterWrite()
		c.ch.CloseWrite()
	}
	return err
}

// Close ends blocked reads and writes, drops unread input, and closes the
// channel as [core.Channel.Close] does. It returns nil once the kernel has all that
// was written, so the program may then exit. It fails if the channel does, as for a
// peer that has stopped reading, or if the write deadline passes; it waits a second in
// any case.
//
// Close does not wait if the last Write has failed or is interrupted by it, nor on one
// of the group's loops. The channel then sends the rest by itself.
func (c *Conn) Close() error {
	var resume, release func()
	var deadline time.Time
	err := c.whileOpen("close", func() {
		c.closed, deadline = true, c.writeDeadline.at
		c.in.unread.Reset(c.ch)
		c.readDeadline.set(time.Time{})
		c.writeDeadline.set(time.Time{})
		c.readable.Broadcast()
		c.interruptWrite()
		resume, release, c.in.resume, c.release = c.in.resume, c.release, nil, nil
	})
	if err != nil {
		return err
	}
	var sent sentWatcher
	if c.afterWrite() && !c.onGroupLoop() {
		sent = watchOutput(c.ch)
	}
	c.ch.Close()
	callOnce(&resume)
	callOnce(&release)
	if err := sent.wait(deadline); err != nil {
		return c.opError("close", err)
	}
	return nil
}

// afterWrite lets an interrupted write return first, so that every byte it counts is
// ahead of the close. It reports whether the last write told its caller of success.
func (c *Conn) afterWrite() (promised bool) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	return c.promised
}

// A sentWatcher stands at the head of a closing pipeline, behind which no handler can
// hold output back. It receives one value, when that output is in the kernel or is lost.
type sentWatcher chan error

func watchOutput(ch *core.Channel) sentWatcher {
	w := make(sentWatcher, 1)
	_ = ch.Pipeline().AddFirst(w) // It fails only if the channel has closed, which the future reports.
	ch.Closed().OnComplete(func(_ struct{}, err error) { w.report(err) })
	return w
}

func (w sentWatcher) OnClose(c *core.Context) {
	c.Flush()
	if written, sent := c.Progress(); sent == written {
		w.report(c.Channel().Err())
	} else {
		c.Send("").OnComplete(func(_ struct{}, err error) {
			if err == nil { // After a CloseWrite it fails, and the channel's end has to tell.
				w.report(nil)
			}
		})
	}
	c.Close()
}

func (w sentWatcher) report(err error) {
	select {
	case w <- err:
	default:
	}
}

// wait returns at once for a nil watcher.
func (w sentWatcher) wait(deadline time.Time) error {
	if w == nil {
		return nil
	}
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(max(time.Until(deadline), lateClose))
	}
	select {
	case err := <-w:
		return err
	case <-expired:
		return os.ErrDeadlineExceeded
	}
}
