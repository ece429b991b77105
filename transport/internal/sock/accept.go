//go:build linux || dragonfly || freebsd || openbsd

package sock

import "syscall"

func accept(listener int) (int, syscall.Sockaddr, error) {
	return syscall.Accept4(listener, syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC)
}
