package core

// This file is the options of a group.

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"runtime/debug"
	"time"
)

// An Option configures a [Group]. Every [ChannelOption] is one too.
type Option interface{ applyToGroup(*groupConfig) error }

type groupOption func(*groupConfig) error

func (o groupOption) applyToGroup(c *groupConfig) error { return o(c) }

type groupConfig struct {
	loops        int
	ioRatio      int
	maxTasks     int
	budget       int64
	inputBudget  int64
	overrun      int64 // how far writes may pass a limit while their loop is too busy to offer them to the kernel
	earlyOffer   int   // the most memory that a loop's send queues take in one turn before they are sent early
	quietPeriod  time.Duration
	watchdog     time.Duration
	lockOSThread bool
	scribble     bool
	chooser      Chooser
	strategy     SelectStrategy
	rejection    RejectionPolicy
	logger       *slog.Logger
	needs        Capability
	channel      channelConfig
}

func newGroupConfig(info TransportInfo, options []Option) (groupConfig, error) {
	// Each budget gets a quarter of Go's memory limit, which leaves half for the program and its garbage.
	share := int64(1 << 30)
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		share = max(limit/4, 1<<20)
	}
	config := groupConfig{
		ioRatio: 50, budget: share, inputBudget: share, overrun: min(share, 64<<20),
		logger: slog.Default(), channel: defaultChannelConfig(),
	}
	for _, option := range options {
		if option == nil {
			return config, errNilOption
		}
		if err := option.applyToGroup(&config); err != nil {
			return config, err
		}
	}
	config.earlyOffer = int(min(config.budget/4, math.MaxInt32))
	if config.loops == 0 {
		config.loops = runtime.GOMAXPROCS(0)
	}
	if config.channel.loop != nil || config.channel.servingGroup != nil {
		return config, errors.New("gyre: OnLoop and ServeOn belong to one Dial or Listen, not to a group")
	}
	return config, info.require(config.needs | config.channel.needs)
}

var errNilOption = errors.New("gyre: an option is nil")

func notNegative[T int | int64 | time.Duration](option string, value T) error {
	if value < 0 {
		return fmt.Errorf("gyre: %s(%v): the value cannot be negative", option, value)
	}
	return nil
}

func positive[T int | int64 | time.Duration](option string, value T) error {
	if value <= 0 {
		return fmt.Errorf("gyre: %s(%v): the value must be positive", option, value)
	}
	return nil
}

func notNil(option string, isNil bool) error {
	if isNil {
		return fmt.Errorf("gyre: %s: the value is nil", option)
	}
	return nil
}

func checkIORatio(call string, percent int) error {
	if percent < 1 || percent > 100 {
		return fmt.Errorf("gyre: %s(%d): the ratio must be from 1 to 100", call, percent)
	}
	return nil
}

// WithLoops sets how many loops the group makes. Zero, the default, means
// GOMAXPROCS. A transport with a loop per channel ignores it.
func WithLoops(count int) Option {
	return groupOption(func(c *groupConfig) error {
		c.loops = count
		return notNegative("WithLoops", count)
	})
}

// WithChooser replaces round robin as the way to pick the next loop.
func WithChooser(chooser Chooser) Option {
	return groupOption(func(c *groupConfig) error {
		c.chooser = chooser
		return notNil("WithChooser", chooser == nil)
	})
}

// WithIORatio sets the share of a busy loop's time that goes to I/O rather than
// tasks, from 1 to 100. The default is 50. At 100, as in Netty, tasks have no
// budget and can starve I/O.
func WithIORatio(percent int) Option {
	return groupOption(func(c *groupConfig) error {
		c.ioRatio = percent
		c.needs |= CapIORatio
		return checkIORatio("WithIORatio", percent)
	})
}

// WithSelectStrategy sets how loops wait. By default they block.
func WithSelectStrategy(strategy SelectStrategy) Option {
	return groupOption(func(c *groupConfig) error {
		c.strategy = strategy
		c.needs |= CapSelectStrategy
		return notNil("WithSelectStrategy", strategy == nil)
	})
}

// WithMaxTasks bounds each loop's queue of tasks and tail tasks. Zero, the
// default, is no bound. Timers and operations on channels do not count.
func WithMaxTasks(limit int) Option {
	return groupOption(func(c *groupConfig) error {
		c.maxTasks = limit
		return notNegative("WithMaxTasks", limit)
	})
}

// WithRejectionPolicy sets what becomes of a task that finds the queue full. By
// default it is refused at once.
func WithRejectionPolicy(policy RejectionPolicy) Option {
	return groupOption(func(c *groupConfig) error {
		c.rejection = policy
		return notNil("WithRejectionPolicy", policy == nil)
	})
}

// WithBacklogBudget bounds the memory that holds the unsent bytes of all the
// group's channels. Past it, channels whose bytes the kernel has refused are
// aborted with [ErrOverBudget], starting with the one whose peer has taken
// nothing for longest. The default is a quarter of Go's memory limit if one is set
// when the group is made (GOMEMLIMIT), and otherwise 1 GiB.
func WithBacklogBudget(bytes int64) Option {
	return groupOption(func(c *groupConfig) error {
		c.budget = bytes
		return positive("WithBacklogBudget", bytes)
	})
}

// WithInputBudget bounds the input that the group's channels hold in memory: in
// decoders, TLS, offload queues, netconn, and any handler that calls
// [Channel.CountInput]. Past it, channels are closed with [ErrOverInputBudget],
// starting with the one that has completed no message for longest. The default
// is that of [WithBacklogBudget].
func WithInputBudget(bytes int64) Option {
	return groupOption(func(c *groupConfig) error {
		c.inputBudget = bytes
		return positive("WithInputBudget", bytes)
	})
}

// WithQuietPeriod keeps a loop that is shutting down alive until it has had no
// task for that long. The default is none.
func WithQuietPeriod(period time.Duration) Option {
	return groupOption(func(c *groupConfig) error {
		c.quietPeriod = period
		return notNegative("WithQuietPeriod", period)
	})
}

// WithLockOSThread pins each loop to an OS thread. That makes every hand-off to
// or from another goroutine a thread switch, so it is off by default.
func WithLockOSThread(on bool) Option {
	return groupOption(func(c *groupConfig) error {
		c.lockOSThread = on
		return nil
	})
}

// WithLogger sets where the group logs. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return groupOption(func(c *groupConfig) error {
		c.logger = logger
		return notNil("WithLogger", logger == nil)
	})
}

// WithWatchdog logs the stack of a loop that has been blocked for longer than
// limit, once each time. It wakes idle loops to find out. Zero, the default,
// turns it off.
func WithWatchdog(limit time.Duration) Option {
	return groupOption(func(c *groupConfig) error {
		c.watchdog = limit
		return notNegative("WithWatchdog", limit)
	})
}

// WithScribbling overwrites lent bytes as soon as they are returned, so that a
// handler that keeps them fails in tests rather than in production.
func WithScribbling(on bool) Option {
	return groupOption(func(c *groupConfig) error {
		c.scribble = on
		return nil
	})
}
