package handler

import "github.com/gyre/gyre/core"

// HoldsBuffer reports whether a TLS handler keeps any bytes of its own.
func HoldsBuffer(h core.Handler) bool {
	s := h.(*session)
	return s.held.Cap()+s.pending.Cap()+s.wire.out.Cap() > 0 || s.wire.in != nil
}

// InTurn reports whether a TLS handler's handshake is on its goroutine.
func InTurn(h core.Handler) bool { return h.(*session).handshake.inTurn }
