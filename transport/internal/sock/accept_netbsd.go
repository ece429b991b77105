package sock

import "syscall"

func accept(listener int) (int, syscall.Sockaddr, error) {
	fd, peer, err := syscall.Accept4(listener, syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC)
	if err == nil {
		inherit(listener, fd, syscall.IPPROTO_TCP, keepAliveTimes...) // NetBSD does not pass these on
	}
	return fd, peer, err
}
