// This file owns TLSState, which asks about a channel's TLS without waiting.

package handler

import (
	"context"
	"crypto/tls"

	"github.com/gyre/gyre/core"
)

// TLSState is [TLSHandshake] without the wait. secured reports whether the channel has
// a TLS handler. state is nil until the handshake has succeeded.
func TLSState(ch *core.Channel) (state *tls.ConnectionState, secured bool) {
	s, secured := sessionKey.Get(ch)
	if !secured {
		return nil, false
	}
	select {
	case <-s.outcome.Done():
		if established, err := s.outcome.Wait(context.Background()); err == nil {
			state = &established
		}
	default:
	}
	return state, true
}
