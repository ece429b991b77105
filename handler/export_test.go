package handler

import "github.com/gyre/gyre/core"

// HoldsBuffer reports whether a TLS handler keeps any bytes of its own.
func HoldsBuffer(h core.Handler) bool {
	s := h.(*session)
	return s.held != nil || s.pending != nil || s.wire.out != nil || s.wire.in != nil
}
