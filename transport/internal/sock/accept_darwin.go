package sock

import "syscall"

func accept(listener int) (int, syscall.Sockaddr, error) {
	// There is no accept4, so the lock keeps a fork out of the gap.
	syscall.ForkLock.RLock()
	fd, peer, err := syscall.Accept(listener)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return 0, nil, err
	}
	if syscall.SetNonblock(fd, true) != nil {
		_ = syscall.Close(fd)
		return 0, nil, syscall.ECONNABORTED // fcntl fails on a dead connection
	}
	inherit(listener, fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPALIVE) // macOS does not pass the idle time on
	return fd, peer, nil
}
