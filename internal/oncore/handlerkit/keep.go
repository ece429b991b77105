// Package handlerkit copies an inbound message that is only lent.
package handlerkit

import (
	"bytes"

	"github.com/gyre/gyre/core"
)

// Keep returns a message that outlives the callback which was lent msg, and its
// size in bytes, which is zero if unknown. A message of another package is
// copied by its own Keep method, if it has one.
func Keep(msg any) (kept any, size int) {
	switch m := msg.(type) {
	case *core.Buffer:
		return m.Clone(), m.Len()
	case *core.Datagram:
		return &core.Datagram{Data: bytes.Clone(m.Data), Addr: m.Addr}, len(m.Data)
	case []byte:
		return bytes.Clone(m), len(m)
	case string:
		return msg, len(m)
	case core.Keeper:
		msg = m.Keep()
	}
	if sizer, ok := msg.(core.Sizer); ok {
		size = max(sizer.Size(), 0)
	}
	return msg, size
}
