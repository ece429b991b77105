package load

// This file is the load of a broadcast: one connection sends, and all receive.

import (
	"context"
	"time"
)

// fanOut sends each request when the last has reached everyone, and counts each delivery.
func (e *epollEngine) fanOut(ctx context.Context, p *pacer) error {
	heard := time.Now()
	for sent := time.Duration(0); sent < p.length; sent = p.now() {
		e.serial++
		for i := range e.sockets {
			if request := e.sockets[i].talk.ask(e.serial); i == 0 {
				e.sockets[0].unsent = request
			}
		}
		e.inFlight = len(e.sockets)
		if err := e.send(0); err != nil {
			return err
		}
		for e.inFlight > 0 {
			events, err := e.wait(ctx, longestSleep, &heard)
			if err != nil {
				return err
			}
			for _, event := range events {
				if delivered, err := e.advance(event); err != nil {
					return err
				} else if delivered {
					p.answer(sent, p.now())
				}
			}
		}
	}
	return nil
}
