package http2_test

import (
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/gnet"
	"github.com/gyre/gyre/transport/uring"
)

func init() {
	if testenv.Long() {
		transports["uring"], transports["gnet"] = uring.New(), gnet.New()
	}
}
