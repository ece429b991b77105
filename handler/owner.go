package handler

import (
	"fmt"
	"sync/atomic"

	"github.com/gyre/gyre/core"
)

// owner ties a handler that keeps state to the one pipeline that it serves.
type owner struct{ context atomic.Pointer[core.Context] }

// claim is for OnAdded. A second channel is closed, and the first is unharmed.
func (o *owner) claim(c *core.Context, name string) bool {
	if o.context.CompareAndSwap(nil, c) {
		return true
	}
	mistake := fmt.Errorf("gyre: a handler of %s was added twice: make one for each channel", name)
	c.FireError(mistake) // to have it logged
	c.Channel().Abort(mistake)
	c.Remove()
	return false
}

// owns is for OnRemoved, which a refused pipeline delivers too.
func (o *owner) owns(c *core.Context) bool { return o.context.Load() == c }
