// This file owns the last step of an example's Listen function.

package server

import (
	"net"

	"github.com/gyre/gyre/core"
)

// Addr turns the results of [core.Group.Listen] into those of a [Listen] function.
func Addr(listener *core.Listener, err error) (net.Addr, error) {
	if err != nil {
		return nil, err
	}
	return listener.Addr(), nil
}
