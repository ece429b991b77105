package main

import (
	"context"
	"fmt"
	"net"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// workers is how many methods may run at once. Those of one connection run one
// after another.
const workers = 16

// maxInFlight is how many calls are taken from one connection at once. Any more
// wait unread, and fail if the server shuts down.
const maxInFlight = 1024

// A service is a set of methods, which may block.
type service map[string]func(text string) (string, error)

// listen has no code for draining: Offload holds each channel open, at shutdown
// or after its client's FIN, until the requests that it has taken are answered.
func (s service) listen(ctx context.Context, group *core.Group, addr string) (net.Addr, error) {
	executors, err := core.NewExecutorGroup(core.WithLoops(workers))
	if err != nil {
		return nil, err
	}
	go func() {
		<-group.Terminated().Done()
		_ = executors.Shutdown(context.Background()) // only a context can fail it
	}()
	offloader, err := handler.NewOffloader(executors, handler.WithQueueLimit(maxInFlight, maxMessage))
	if err != nil {
		return nil, err
	}
	listener, err := group.Listen(ctx, "tcp", addr, func(ch *core.Channel) error {
		return speak(ch, handler.Offload(offloader, s.answer))
	})
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}

// answer runs on an executor.
func (s service) answer(ch *core.Channel, request message) error {
	answer, err := s.run(request)
	if err != nil {
		answer = message{request.id, "error", err.Error()}
	}
	return ch.Write(answer)
}

func (s service) run(request message) (message, error) {
	method, ok := s[request.verb]
	if !ok {
		return message{}, fmt.Errorf("there is no method %.64q", request.verb)
	}
	result, err := method(request.text)
	if err != nil {
		return message{}, err
	}
	answer := message{request.id, "ok", result}
	return answer, answer.validate()
}
