package child

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
)

// replyMark sets a reply apart from whatever else a child prints.
const replyMark = "\x1ereply "

type request struct {
	Op string
	In json.RawMessage
}

type reply struct {
	Out   json.RawMessage
	Error string
}

// An Op names a call from parent to child. In and Out travel as JSON.
type Op[In, Out any] string

// None is the argument or the result of an [Op] that has none.
type None struct{}

// Call runs the operation in p. If ctx ends first, p is good only for killing.
func (op Op[In, Out]) Call(ctx context.Context, p *Process, in In) (out Out, err error) {
	argument, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	// A write fails only if the child is gone, which the select reports better.
	_ = json.NewEncoder(p.input).Encode(request{string(op), argument})
	select {
	case line := <-p.replies:
		var r reply
		if err := json.Unmarshal(line, &r); err != nil {
			return out, fmt.Errorf("reading the reply to %s: %w", op, err)
		}
		if r.Error != "" {
			return out, errors.New(r.Error)
		}
		err := json.Unmarshal(r.Out, &out)
		return out, err
	case <-p.exited:
		return out, p.exitError()
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// A Handler is the child's side of an [Op].
type Handler struct {
	op  string
	run func(json.RawMessage) (json.RawMessage, error)
}

// Handle makes f the child's side of op.
func (op Op[In, Out]) Handle(f func(In) (Out, error)) Handler {
	return Handler{string(op), func(argument json.RawMessage) (json.RawMessage, error) {
		var in In
		if err := json.Unmarshal(argument, &in); err != nil {
			return nil, err
		}
		out, err := f(in)
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}}
}

// Serve answers the parent's calls, one at a time. It never returns: the process
// exits when the parent does, even in the middle of a call.
func Serve(handlers ...Handler) {
	signal.Ignore(os.Interrupt) // a terminal sends it to us too, but the parent decides
	// The channel is buffered so that the reader is back in its blocking read before the call starts. If it
	// got there during the call, it would hold the only processor for up to 20 ms, in what is being timed.
	requests := make(chan request, 1)
	go func() {
		for input := json.NewDecoder(os.Stdin); ; {
			var r request
			if input.Decode(&r) != nil {
				os.Exit(0)
			}
			requests <- r
		}
	}()
	for r := range requests {
		line, _ := json.Marshal(answer(handlers, r)) // a reply is a string and valid JSON
		fmt.Printf("%s%s\n", replyMark, line)
	}
}

func answer(handlers []Handler, r request) reply {
	for _, h := range handlers {
		if h.op == r.Op {
			out, err := h.run(r.In)
			if err != nil {
				return reply{Error: err.Error()}
			}
			return reply{Out: out}
		}
	}
	return reply{Error: fmt.Sprintf("this process has no operation %q", r.Op)}
}
