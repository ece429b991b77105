package combined

import (
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport/gnet"
	"github.com/gyre/gyre/transport/oio"
	"github.com/gyre/gyre/transport/uring"
)

func init() {
	if testenv.Long() {
		transports["uring"], transports["gnet"], transports["oio"] = uring.New(), gnet.New(), oio.New()
	}
}
