package sock

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func accept(listener int) (int, syscall.Sockaddr, error) {
	fd, peer, err := syscall.Accept4(listener, syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC)
	if err == nil {
		inherit(listener, fd, unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT)
	}
	return fd, peer, err
}
