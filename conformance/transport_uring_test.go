//go:build linux

package conformance

import (
	"context"
	"errors"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport/uring"
)

func init() {
	register("uring", func() (core.Transport, error) {
		group, err := core.NewGroup(uring.New(), core.WithLoops(1))
		if errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
		if err == nil { // any other failure is for the cases to report
			_ = group.Shutdown(context.Background())
		}
		return uring.New(), nil
	})
}
