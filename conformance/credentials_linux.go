package conformance

import (
	"os"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
)

func peerCredentials(x *trial) {
	g := x.group()
	near, _ := x.accept(g, nil)
	x.needSyscallConn(near.ch)
	_, far := x.serveAt(g, "unix", x.tempPath(), func(ch *core.Channel) error {
		return withSocket(ch, func(fd int) {
			peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
			if assert.NoError(x, err) {
				assert.Equal(x, unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}, *peer)
				assert.NoError(x, ch.Write("known"))
			}
		})
	}).connect()
	far.hear("known")
}
