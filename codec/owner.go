// This file owns the guard against adding a handler that keeps state twice.

package codec

import (
	"fmt"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// An Owner ties a handler that keeps state to the one pipeline that it serves, so that
// sharing it by mistake cannot mix two channels' bytes. The zero value is unclaimed. Hold
// it in a named field, or its methods become the handler's.
type Owner struct{ context atomic.Pointer[core.Context] }

// Claim is for OnAdded, and reports whether the handler was free. If not, this
// channel is aborted and the first is unharmed. what names the handler in the
// error, as in "a decoder".
func (o *Owner) Claim(c *core.Context, what string) bool {
	if o.context.CompareAndSwap(nil, c) {
		return true
	}
	mistake := fmt.Errorf("gyre: %s was added twice: make a new one for each pipeline", what)
	c.Remove()
	c.FireError(mistake) // to have it logged
	c.Channel().Abort(mistake)
	return false
}

// Context returns the context that made the claim, or nil. A pipeline that was refused
// calls OnRemoved too, which should therefore do nothing for any other context.
func (o *Owner) Context() *core.Context { return o.context.Load() }
