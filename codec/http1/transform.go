// This file owns the writers through which middleware passes the body of an answer.

package http1

import (
	"bytes"
	"io"
)

// A chooser is the argument of [ResponseWriter.Transform].
type chooser = func(head *ResponseHead, out io.Writer) io.WriteCloser

// A transformer is the writers that were chosen for one answer. The body meets them in order.
type transformer struct{ writers []*transform }

type transform struct {
	io.WriteCloser
	out    bytes.Buffer
	closed bool
}

func flushWriter(t *transform) error {
	if flusher, ok := t.WriteCloser.(interface{ Flush() error }); ok {
		return flusher.Flush()
	}
	return nil
}

func closeWriter(t *transform) error {
	t.closed = true
	return t.Close()
}

// abandon closes the writers of an answer that will not end.
func (t *transformer) abandon() {
	for _, w := range t.writers {
		if !w.closed {
			_ = closeWriter(w) // its output has nowhere to go
		}
	}
}

// chooseTransforms shows the head of a step to each chooser.
func (x *exchange) chooseTransforms(s *step) {
	e := x.more()
	head := &ResponseHead{Status: s.status, Version: x.request.version(), Header: s.header.Clone(), ContentLength: s.length}
	x.runTransforms(func() error {
		for i := range e.choosers {
			t := &transform{}
			t.WriteCloser = e.choosers[len(e.choosers)-1-i](head, &t.out)
			if t.WriteCloser == nil {
				continue
			}
			if e.transformer == nil {
				e.transformer = &transformer{}
			}
			e.transformer.writers = append(e.transformer.writers, t)
			head.ContentLength, s.length = unknownLength, unknownLength
		}
		s.header = &head.Header
		return s.header.check()
	})
}

// sendTransformed passes the data of a step through the writers, and sends what comes out.
// It calls then, unless that is nil, for each writer once that has had its input.
func (x *exchange) sendTransformed(s *step, then func(*transform) error) {
	x.runTransforms(func() (err error) {
		for _, w := range x.more().transformer.writers {
			if len(s.data) > 0 {
				_, err = w.Write(s.data)
			}
			if err == nil && then != nil {
				err = then(w)
			}
			if err != nil {
				return abandoned{err}
			}
			s.data = w.out.Next(w.out.Len())
		}
		return nil
	})
	switch {
	case x.life >= finished:
		return
	case x.request.headOnly || !statusAllowsBody(max(s.status, int(x.status))):
		s.data = nil
	case s.status != 0 && s.end && s.trailer == nil:
		s.length = int64(len(s.data))
	}
	x.send(s)
}

// runTransforms runs the program's code in the middle of a step. A failure there must end
// the exchange at once, and not behind the steps that wait.
func (x *exchange) runTransforms(run func() error) {
	if err := contain(run); err != nil {
		x.fire(programFault, err)
		logFault(x.c.Channel(), err)
	}
}
