package core_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/transport"
)

// A server on a Unix socket asks the kernel who its client is.
func ExampleChannel_SyscallConn() {
	ctx := context.Background()
	group, err := core.NewGroup(transport.Default())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = group.Shutdown(ctx) }()

	sameUser := make(chan bool, 1)
	listener, err := group.Listen(ctx, "unix", fmt.Sprint("@example", os.Getpid()), func(ch *core.Channel) error {
		raw, err := ch.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			sameUser <- err == nil && int(peer.Uid) == os.Geteuid()
		})
	})
	if err != nil {
		log.Fatal(err)
	}

	client, err := net.Dial("unix", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	fmt.Println(<-sameUser)
	// Output: true
}
