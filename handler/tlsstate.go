// This file owns TLSState, which asks about a channel's TLS without waiting.

package handler

import (
	"context"
	"crypto/tls"

	"github.com/gyre/gyre/core"
)

// TLSState reports whether a TLS handler has been added to the channel, and returns
// the state of the connection once the handshake has succeeded, or else nil. It never
// waits; [TLSHandshake] does.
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
