package websocket

// This file owns a client's options, and its way from a URL to a connection.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/internal/weburl"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// Dial connects to a ws:// or wss:// URL, for which http:// and https:// will
// do. After the handshake it adds the codec and calls initialize, on the loop,
// to add the application's handlers. Before any message, their OnEvent gets the
// server's [*http1.ResponseHead].
//
// ctx limits the dial, not the channel. An answer other than 101 is a
// [*RefusedError]; redirects are not followed. On a loop of the group Dial fails
// with [core.ErrOnLoop].
func Dial(ctx context.Context, group *core.Group, url string, initialize core.Initializer, options ...DialOption) (*core.Channel, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The future itself fails when ctx ends. To stop waiting any earlier could leave a
	// channel open that nobody has been given.
	return DialAsync(ctx, group, url, initialize, options...).Wait(context.Background())
}

// DialAsync is Dial for handlers: it returns at once. The future's callbacks run
// on the new channel's loop.
func DialAsync(ctx context.Context, group *core.Group, url string, initialize core.Initializer, options ...DialOption) *core.Future[*core.Channel] {
	d, err := newDialing(url, options)
	if err != nil {
		future, complete := core.NewPromise[*core.Channel](group.Next())
		complete(nil, err)
		return future
	}
	connecting := group.DialAsync(ctx, "tcp", d.address, nil, d.channelOptions...)
	future, complete := core.NewPromise[*core.Channel](connecting.Loop())
	connecting.OnComplete(func(ch *core.Channel, err error) {
		if err != nil {
			complete(nil, err)
		} else {
			(&opener{dialing: d, initialize: initialize, complete: complete}).begin(ctx, ch)
		}
	})
	return future
}

// dialing holds the settings of one Dial.
type dialing struct {
	config         *config
	address        string
	request        http1.RequestHead
	secure         *handler.TLS // nil for ws://
	timeout        time.Duration
	channelOptions []core.ChannelOption
}

func newDialing(target string, options []DialOption) (*dialing, error) {
	config := defaultConfig(true)
	d := &dialing{config: &config, timeout: 10 * time.Second}
	for _, option := range options {
		if option == nil {
			return nil, errNilOption
		}
		if err := option.applyToDial(d); err != nil {
			return nil, err
		}
	}
	to, err := weburl.Parse(target, "ws")
	if err != nil {
		return nil, fmt.Errorf("websocket: %w", err)
	}
	d.address, d.request.Method, d.request.Target = to.Address, "GET", to.Target
	header := &d.request.Header
	if !header.Has("Host") {
		header.Set("Host", to.Host)
	}
	if to.Authorization != "" && !header.Has("Authorization") {
		header.Set("Authorization", to.Authorization)
	}
	if !to.Secure {
		d.secure = nil
	} else if d.secure == nil {
		// The Close frame marks the end, so a missing close_notify hides nothing.
		d.secure, err = handler.NewTLS(nil, handler.WithOptionalCloseNotify(), handler.WithHandshakeTimeout(d.timeout))
	}
	return d, err
}

type dialOption func(*dialing) error

func (o dialOption) applyToDial(d *dialing) error { return o(d) }

// WithHeader adds a field to the request, such as Authorization, Cookie, Origin
// or Host. The fields of the handshake itself are refused.
func WithHeader(name, value string) DialOption {
	return dialOption(func(d *dialing) error {
		own := []string{"Connection", "Upgrade", keyField, versionField, subprotocolField, extensionsField}
		if slices.ContainsFunc(own, func(field string) bool { return strings.EqualFold(field, name) }) {
			return fmt.Errorf("websocket: WithHeader: Dial sets %s itself: see WithSubprotocols and WithDeflate", name)
		}
		d.request.Header.Add(name, value)
		return nil
	})
}

// WithTLS sets how a wss:// connection is secured. The default verifies servers by
// the system's roots. The dial offers only HTTP/1.1, whatever the NextProtos.
func WithTLS(secure *handler.TLS) DialOption {
	return dialOption(func(d *dialing) error {
		d.secure = secure
		if secure == nil {
			return errors.New("websocket: WithTLS: the TLS is nil")
		}
		return nil
	})
}

// WithHandshakeTimeout limits the time from the start of the connection to the server's
// answer, TLS included. Past it the dial fails with [ErrTimeout]. The default is 10 s.
// The time to connect has its own limit, [core.WithDialTimeout].
func WithHandshakeTimeout(timeout time.Duration) DialOption {
	return dialOption(func(d *dialing) error {
		d.timeout = timeout
		return positive("WithHandshakeTimeout", timeout)
	})
}

// WithDialOptions passes options to [core.Group.Dial], such as [core.OnLoop].
func WithDialOptions(options ...core.ChannelOption) DialOption {
	options = slices.Clone(options)
	return dialOption(func(d *dialing) error {
		d.channelOptions = append(d.channelOptions, options...)
		return nil
	})
}
