package handler

import "github.com/gyre/gyre/core"

// HoldsBuffer reports whether a TLS handler keeps any bytes of its own.
func HoldsBuffer(h core.Handler) bool {
	s := h.(*session)
	return s.held.Cap()+s.pending.Cap()+s.wire.out.Cap() > 0 || s.wire.in != nil
}
