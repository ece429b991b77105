// Package web serves HTTP/1.1 and HTTP/2 in one call, from listening to draining.
//
// It runs an [http1.Handler]. For an http.Handler, give it what nethttp.Handler makes of
// that. For several listeners, Unix sockets or more handlers in the pipeline, use
// [http2.NewServer] and a group of your own.
package web

import (
	"context"
	"errors"
	"fmt"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// ListenAndServe serves h on a TCP address, such as ":8080", until ctx ends. It then stops
// accepting, and waits for the requests in flight and for connections that have left HTTP.
// An endless answer hears of that by [http1.ResponseWriter.OnShutdown] or nethttp.Draining.
//
// It returns nil after a drain that cut nothing short. If the drain timeout passes, it resets
// what is left and returns an error that matches [context.DeadlineExceeded].
func ListenAndServe(ctx context.Context, addr string, h http1.Handler, options ...Option) error {
	s, err := newSettings(options)
	group := s.group
	if err == nil && group == nil {
		group, err = core.NewGroup(transport.Default())
	}
	if err == nil {
		err = s.serve(ctx, group, addr, h)
	}
	if group == nil {
		return err
	}
	return errors.Join(err, s.drain(group))
}

// serve listens, and returns when it is time to drain.
func (s *settings) serve(ctx context.Context, group *core.Group, addr string, h http1.Handler) error {
	server, err := http2.NewServer(h, s.limits...)
	if err != nil {
		return err
	}
	secure, err := s.newTLS()
	if err != nil {
		return err
	}
	listener, err := group.Listen(context.WithoutCancel(ctx), "tcp", addr, func(ch *core.Channel) error {
		if secure != nil {
			if err := ch.Pipeline().Add(secure.Server()); err != nil {
				return err
			}
		}
		return server.Serve(ch)
	})
	if err != nil {
		return err
	}
	if s.listening != nil {
		s.listening(listener.Addr())
	}
	select {
	case <-ctx.Done():
		return nil
	case <-listener.Closed().Done(): // it has failed, or someone else is shutting the group down
		_, err := listener.Closed().Wait(context.Background())
		return err
	}
}

func (s *settings) drain(group *core.Group) error {
	ctx := context.Background()
	if s.drainTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.drainTimeout)
		defer cancel()
	}
	if err := group.Shutdown(ctx); err != nil {
		return fmt.Errorf("web: the drain cut some connections short: %w", err)
	}
	return nil
}
