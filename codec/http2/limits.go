// This file owns the limits that have no option, and the allowance for frames that do no work.

package http2

import (
	"time"

	"github.com/gyre/gyre/codec/http2/internal/hpack"
	"github.com/gyre/gyre/codec/internal/settings"
)

const (
	// protocolWindow is the size of each window until a peer says otherwise.
	protocolWindow = 1<<16 - 1
	// A stream's window starts at firstWindow, and grows while the program keeps up, to largestWindow.
	// That fills 2 Gbit/s with 50 ms of delay. The streams of a connection share growthLimit.
	firstWindow   = 256 << 10
	largestWindow = 16 << 20
	growthLimit   = 32 << 20
	// connectionWindow is reopened as bytes arrive, whoever takes them. It holds no memory
	// back: the streams' windows do that, so a stalled stream holds up no other.
	connectionWindow = 64 << 20

	// maxSettings is how many entries one SETTINGS frame may have.
	maxSettings = 64
	// leastFragment is what a frame of a header block counts for, however small it is.
	leastFragment = 1 << 10
	// maxInterim is how many 1xx responses one stream may carry.
	maxInterim = 64

	// shutdownRoundTrip is how long a server waits between its two GOAWAYs for a PING's answer.
	shutdownRoundTrip = time.Second
	// probeTimeout is how long a silent server has to answer a probe.
	probeTimeout = 15 * time.Second
	// resetDelay separates an early answer from the RST_STREAM that stops its request. Some
	// clients, curl 7.88 among them, drop an answer that arrives together with its reset.
	resetDelay = 100 * time.Millisecond
)

// listLimit returns the largest list of fields that is decoded, as
// SETTINGS_MAX_HEADER_LIST_SIZE counts it.
func listLimit(limits *settings.Settings) int {
	return int(min(int64(limits.MaxHead)+int64(limits.MaxFields)*hpack.FieldOverhead, 1<<28))
}

// blockLimit returns the largest header block that is gathered. It is well above listLimit,
// so that a head that is merely too large costs its stream and not the connection.
func blockLimit(limits *settings.Settings) int { return max(2*listLimit(limits), 256<<10) }

// A rate is how many of something a peer may send at once, and how soon it earns another.
type rate struct {
	burst int32
	every time.Duration
}

var (
	// noiseRate covers frames that carry no message: PING, SETTINGS, PRIORITY, WINDOW_UPDATE,
	// RST_STREAM, empty DATA, refused streams and unknown types.
	noiseRate = rate{burst: 10_000, every: time.Millisecond}
	// resetRate covers requests that are reset before any answer. Each has set a handler to
	// work, and no longer counts against the limit on streams.
	resetRate = rate{burst: 1000, every: 5 * time.Millisecond}
)

// noisePerUse is how many frames of noise each stream, and each frame of data in either
// direction, earns. A busy peer thus never runs out.
const noisePerUse = 4

// An allowance is a bucket of tokens. Its zero value is full.
type allowance struct {
	refilled int64 // in Unix nanoseconds
	spent    int32
}

// spend takes a token, and reports whether there was one.
func (a *allowance) spend(now time.Time, r rate) bool {
	earned := max(now.UnixNano()-a.refilled, 0) / int64(r.every)
	if earned >= int64(a.spent) {
		a.spent, a.refilled = 0, now.UnixNano()
	} else {
		a.spent, a.refilled = a.spent-int32(earned), a.refilled+earned*int64(r.every)
	}
	if a.spent == r.burst {
		return false
	}
	a.spent++
	return true
}

func (a *allowance) refund(tokens int32) { a.spent = max(a.spent-tokens, 0) }
