// This file owns TLSState, which asks about a channel's TLS without waiting.

package handler

import (
	"context"
	"crypto/tls"

	"github.com/gyre/gyre/core"
)

// TLSState returns the state of the channel's TLS without waiting, for code such as
// a request handler that serves both plain and secured channels. secured reports
// whether the channel has a TLS handler. state is nil unless the handshake has
// succeeded; to wait for that, or to learn why it failed, use [TLSHandshake].
func TLSState(ch *core.Channel) (state *tls.ConnectionState, secured bool) {
	s, secured := sessionKey.Get(ch)
	if !secured {
		return nil, false
	}
	outcome := s.outcome.Load()
	if outcome == nil {
		return new(s.conn.ConnectionState()), true
	}
	// Those who waited for the future may ask before the session has let go of it.
	select {
	case <-outcome.Done():
		if established, err := outcome.Wait(context.Background()); err == nil {
			state = &established
		}
	default:
	}
	return state, true
}
