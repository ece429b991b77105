// This file shares the room among processes, through Redis's publish and subscribe.

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/gyre/gyre/codec/websocket"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

const (
	// topic carries messages of the form "<process> text <content>" or "<process> binary <content>".
	topic = "gyre.push.room"
	// publishers is how many members' messages can be on their way to Redis at once.
	publishers = 8
	// patience limits a call to Redis. After a failure none is made for as long again,
	// so that a Redis that hangs does not bring the room to a halt.
	patience = time.Second
)

// A bridge publishes what this process's members say, and broadcasts what the members of
// other processes say. Members of one process hear each other without it.
type bridge struct {
	client    *redis.Client
	offloader *handler.Offloader
	process   string // tells this process's messages from those of the others
	failedAt  atomic.Pointer[time.Time]
}

// newBridge subscribes at addr, which is a host:port or a redis:// URL. The bridge works
// until the group has shut down.
func newBridge(ctx context.Context, group *core.Group, addr string, members *core.ChannelSet) (*bridge, error) {
	if !strings.Contains(addr, "://") {
		addr = "redis://" + addr
	}
	options, err := redis.ParseURL(addr)
	if err != nil {
		return nil, fmt.Errorf("-redis needs a host:port or a redis:// URL: %w", err)
	}
	options.MaxRetries = -1 // a message that is published again could be heard twice
	options.DialerRetries = 1
	options.ContextTimeoutEnabled = true
	executors, err := core.NewExecutorGroup(core.WithLoops(publishers))
	if err != nil {
		return nil, err
	}
	b := &bridge{client: redis.NewClient(options), process: rand.Text()}
	subscription := b.client.Subscribe(ctx, topic)
	go func() {
		// A draining group waits for what its members have said to be published.
		<-group.Terminated().Done()
		_ = executors.Shutdown(context.Background())
		_ = subscription.Close()
		_ = b.client.Close()
	}()
	if _, err := subscription.ReceiveTimeout(ctx, 5*patience); err != nil {
		return nil, fmt.Errorf("cannot subscribe to Redis at %s: %w", options.Addr, err)
	}
	go b.broadcast(subscription.Channel(), members) // the channel subscribes again when Redis is back
	b.offloader, err = handler.NewOffloader(executors)
	return b, err
}

// publisher returns the handler that publishes one member's messages, in order. A member
// that speaks faster than Redis listens is made to wait.
func (b *bridge) publisher() core.Handler { return handler.Offload(b.offloader, b.publish) }

func (b *bridge) publish(_ *core.Channel, m *websocket.Message) error {
	if failed := b.failedAt.Load(); failed != nil && time.Since(*failed) < patience {
		return nil
	}
	kind := "binary"
	if m.IsText() {
		kind = "text"
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := b.client.Publish(ctx, topic, fmt.Appendf(nil, "%s %s %s", b.process, kind, m.Bytes())).Err(); err != nil {
		b.failedAt.Store(new(time.Now()))
		slog.Warn("other processes are missing this one's messages", "error", err)
	}
	return nil // an error would close the member, who is not to blame
}

func (b *bridge) broadcast(published <-chan *redis.Message, members *core.ChannelSet) {
	for p := range published {
		process, rest, _ := strings.Cut(p.Payload, " ")
		if process == b.process {
			continue
		}
		m := parse(rest)
		if m == nil {
			slog.Warn("a message from Redis is not one of the room's", "topic", topic)
		} else if err := members.BroadcastContext(context.Background(), m, nil); err != nil {
			slog.Warn("the room has missed a message from Redis", "error", err)
		}
	}
}

// parse returns the message that a kind and its content stand for, or nil.
func parse(text string) *websocket.Message {
	switch kind, content, _ := strings.Cut(text, " "); {
	case kind == "text" && utf8.ValidString(content):
		return websocket.Text(content)
	case kind == "binary":
		return websocket.Binary([]byte(content))
	}
	return nil
}
