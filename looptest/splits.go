// This file owns CheckSplits: the ways to split an input, and the comparing of outcomes.

package looptest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gyre/gyre/core"
)

// These keep the check's time in proportion to the input.
const (
	maxSingleCuts = 64
	randomSplits  = 8
)

// An Outcome is what a pipeline made of some input.
type Outcome struct {
	// Messages passed every handler. Buffers appear as strings.
	Messages []any
	// Errors passed every handler. They do not close the channel.
	Errors []error
	// Output was sent to the peer.
	Output []byte
}

// CheckSplits fails the test unless the pipeline that initialize sets up makes
// the same of input however it is split into reads, and returns what that is.
//
// Each split goes to a new channel and is followed by EOF. The input is fed whole,
// a byte at a time, cut in two at up to 64 places, and cut at random, with a
// fixed seed. Some runs pause the channel at each message and error, and fail if
// a message follows before it resumes. A handler's panic fails the test too.
//
// Messages are compared after the run with [reflect.DeepEqual], and errors by
// their text. If messages other than buffers hold lent bytes and have no Keep
// method, end the pipeline with a handler that copies them.
func CheckSplits(t testing.TB, input []byte, initialize core.Initializer) Outcome {
	t.Helper()
	loop := NewLoop(t)
	var whole *observer
	for _, s := range splitsOf(len(input)) {
		got := loop.observe(s, input, initialize)
		if whole == nil {
			whole = got
		}
		if fault := got.faultAgainst(whole); fault != "" {
			t.Fatalf("looptest: with the input %v, %s", s, fault)
			break
		}
	}
	return whole.Outcome
}

// split is one way to feed the input.
type split struct {
	cuts    []int // ascending offsets
	pausing bool
}

func (s split) String() string {
	const shown = 16
	text := "in one read"
	if len(s.cuts) > shown {
		text = fmt.Sprintf("cut at %v and %d more places", s.cuts[:shown], len(s.cuts)-shown)
	} else if len(s.cuts) > 0 {
		text = fmt.Sprintf("cut at %v", s.cuts)
	}
	if s.pausing {
		text += " and a pause at each message"
	}
	return text
}

// splitsOf puts the simplest splits first, as they make the clearest failures.
func splitsOf(size int) []split {
	splits := []split{{}, {pausing: true}}
	if size < 2 {
		return splits
	}
	random := rand.New(rand.NewPCG(1, uint64(size)))
	for i := 1; i < size && i <= maxSingleCuts; i++ {
		cut := i
		if size-1 > maxSingleCuts && i > maxSingleCuts/2 {
			cut = 1 + random.IntN(size-1)
		}
		splits = append(splits, split{cuts: []int{cut}})
	}
	cutsUpTo := func(longest int) (cuts []int) {
		for at := 1 + random.IntN(longest); at < size; at += 1 + random.IntN(longest) {
			cuts = append(cuts, at)
		}
		return cuts
	}
	splits = append(splits, split{cuts: cutsUpTo(1)})
	for i := range randomSplits {
		splits = append(splits, split{cuts: cutsUpTo(max(size>>(i/2*2), 3)), pausing: i%2 == 1})
	}
	return splits
}

func (l *Loop) observe(s split, input []byte, initialize core.Initializer) *observer {
	l.t.Helper()
	o := &observer{pausing: s.pausing}
	ch := l.NewChannel(func(ch *core.Channel) error {
		if initialize != nil {
			if err := initialize(ch); err != nil {
				return err
			}
		}
		return ch.Pipeline().Add(o)
	})
	start := 0
	for _, end := range append(slices.Clip(s.cuts), len(input)) {
		ch.Feed(input[start:end])
		o.resumeAll(l)
		start = end
	}
	ch.FeedEOF()
	o.resumeAll(l)
	o.Output = ch.Output()
	if panicked, ok := errors.AsType[*core.PanicError](ch.Err()); ok {
		o.fault = fmt.Sprintf("%v\n%s", panicked, panicked.Stack)
	}
	ch.Abort(nil)
	l.Run()
	return o
}

// observer ends the pipeline under test.
type observer struct {
	Outcome
	events  []any // messages and the texts of errors, in order
	pausing bool
	resume  func()
	fault   string
}

type errorText string

func (o *observer) OnRead(c *core.Context, msg any) {
	if buffer, ok := msg.(*core.Buffer); ok {
		msg = buffer.String()
	} else {
		msg = keep(msg)
	}
	o.Messages = append(o.Messages, msg)
	o.note(c, msg)
}

func (o *observer) OnError(c *core.Context, err error) {
	o.Errors = append(o.Errors, err)
	o.note(c, errorText(err.Error()))
}

func (o *observer) note(c *core.Context, event any) {
	o.events = append(o.events, event)
	_, isError := event.(errorText)
	switch {
	case o.resume != nil && !isError && o.fault == "":
		o.fault = fmt.Sprintf("%s came while the channel was paused", describe(o.events, len(o.events)-1))
	case o.resume == nil && o.pausing:
		o.resume = c.Channel().Pause()
	}
}

func (o *observer) resumeAll(l *Loop) {
	for o.resume != nil {
		resume := o.resume
		o.resume = nil
		resume()
		l.Run()
	}
}

func (o *observer) faultAgainst(whole *observer) string {
	if o.fault != "" {
		return o.fault
	}
	for i := range max(len(o.events), len(whole.events)) {
		if i >= min(len(o.events), len(whole.events)) || o != whole && !reflect.DeepEqual(o.events[i], whole.events[i]) {
			return fmt.Sprintf("result %d is %s, but in one read it is %s", i+1, describe(o.events, i), describe(whole.events, i))
		}
	}
	if !bytes.Equal(o.Output, whole.Output) {
		return fmt.Sprintf("the output is %.200q, but in one read it is %.200q", o.Output, whole.Output)
	}
	return ""
}

func describe(events []any, i int) string {
	if i >= len(events) {
		return "missing"
	}
	if text, ok := events[i].(errorText); ok {
		return fmt.Sprintf("the error %.200q", text)
	}
	return fmt.Sprintf("the message %.200q", fmt.Sprintf("%+v", events[i]))
}
