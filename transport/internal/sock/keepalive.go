//go:build linux || dragonfly || freebsd || netbsd

package sock

import "golang.org/x/sys/unix"

var keepAliveTimes = []int{unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT}
