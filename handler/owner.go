package handler

import (
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/handlerkit"
)

// owner gives handlers that embed it the guard against being added twice.
type owner struct{ guard handlerkit.Owner }

func (o *owner) claim(c *core.Context, name string) bool {
	return o.guard.Claim(c, "a handler of "+name)
}

func (o *owner) owns(c *core.Context) bool { return o.guard.Owns(c) }
