// This file owns a pool's options.

package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gyre/gyre/core"
)

// An Option configures a [Pool].
type Option func(*config) error

type config struct {
	maxChannels, maxWaiting int
	sharing                 int
	idleTimeout             time.Duration

	check      func(context.Context, *core.Channel) error
	checkAfter time.Duration

	attempts                 int
	firstPause, longestPause time.Duration
}

func newConfig(options []Option) (config, error) {
	c := config{
		maxChannels: 64, maxWaiting: 4096, sharing: 1, idleTimeout: time.Minute,
		attempts: 4, firstPause: 50 * time.Millisecond, longestPause: 5 * time.Second,
	}
	for _, option := range options {
		if option == nil {
			return c, errors.New("pool: an option is nil")
		}
		if err := option(&c); err != nil {
			return c, fmt.Errorf("pool: %w", err)
		}
	}
	return c, nil
}

func atLeastOne(what string, count int) error {
	if count < 1 {
		return fmt.Errorf("%s must be at least 1, not %d", what, count)
	}
	return nil
}

// WithLimit limits the channels, those being dialled included, and the users who may wait for
// one to be released. The defaults are 64 and 4,096.
func WithLimit(channels, waiting int) Option {
	return func(c *config) error {
		c.maxChannels, c.maxWaiting = channels, max(waiting, 0)
		return atLeastOne("WithLimit: the channels", channels)
	}
}

// WithSharing lends each channel to that many users at once, before another is dialled.
// [Pool.Share] changes that for one channel. The default is 1.
func WithSharing(users int) Option {
	return func(c *config) error {
		c.sharing = users
		return atLeastOne("WithSharing: the users", users)
	}
}

// WithIdleTimeout closes a channel that has had no user for that long. The default is 1 min,
// and zero or less is no limit.
func WithIdleTimeout(timeout time.Duration) Option {
	return func(c *config) error {
		c.idleTimeout = timeout
		return nil
	}
}

// WithHealthCheck has check try a channel that has been idle for at least that long, before it
// is lent. check runs on a goroutine, and must return when its context ends, after 5 s. A channel
// that fails is aborted, and the user gets another. Without a check, the pool leaves out only
// channels that it knows to be closing.
func WithHealthCheck(idle time.Duration, check func(ctx context.Context, ch *core.Channel) error) Option {
	return func(c *config) error {
		if check == nil {
			return errors.New("WithHealthCheck: the check is nil")
		}
		c.checkAfter, c.check = idle, check
		return nil
	}
}

// WithRedial sets what follows a failed dial. While anyone waits, the pool dials again after a
// pause that doubles from first to longest. Once that many attempts in a row have failed, each
// failure is also passed on to those who wait. A first pause of zero turns backoff off. The
// defaults are 4 attempts, 50 ms and 5 s.
func WithRedial(attempts int, first, longest time.Duration) Option {
	return func(c *config) error {
		if first < 0 || longest < first {
			return fmt.Errorf("WithRedial: the pause cannot grow from %v to %v", first, longest)
		}
		c.attempts, c.firstPause, c.longestPause = attempts, first, longest
		return atLeastOne("WithRedial: the attempts", attempts)
	}
}
