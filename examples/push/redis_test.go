//go:build unix

package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	gorilla "github.com/gorilla/websocket"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/examples/internal/servertest"
	"github.com/gyre/gyre/internal/testenv"
)

// start runs an installed program until the test ends.
func start(t *testing.T, name string, inherited []*os.File, args ...string) *exec.Cmd {
	path, err := exec.LookPath(name)
	if err != nil {
		if path, err = exec.LookPath("/usr/sbin/" + name); err != nil {
			t.Skipf("%s is not installed", name)
		}
	}
	cmd := exec.CommandContext(servertest.Context(t), path, args...)
	cmd.Dir, cmd.ExtraFiles, cmd.Stderr = t.TempDir(), inherited, t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it by now
	return cmd
}

// startRedis returns once Redis answers at the socket. A Unix socket, unlike a port,
// cannot be taken by another program during a restart.
func startRedis(t *testing.T, socket string) (*exec.Cmd, *redis.Client) {
	cmd := start(t, "redis-server", nil, "--port", "0", "--unixsocket", socket, "--save", "")
	require.Eventually(t, func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}, servertest.Patience, 5*time.Millisecond)
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
	t.Cleanup(func() { _ = client.Close() })
	return cmd, client
}

// startHAProxy gives connections to the backends in turn, and returns its address.
func startHAProxy(t *testing.T, backends ...*servertest.Process) string {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	require.NoError(t, err)
	defer func() { _ = socket.Close() }()
	config := "global\n maxconn 100\n nbthread 1\nlisten push\n mode http\n bind fd@3\n balance roundrobin\n retries 2\n option redispatch 1\n" +
		" timeout connect 10s\n timeout client 1m\n timeout server 1m\n timeout tunnel 1h\n"
	for i, backend := range backends {
		config += fmt.Sprintf(" server push%d %s\n", i, backend.Addr)
	}
	path := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
	start(t, "haproxy", []*os.File{socket}, "-db", "-f", path)
	return listener.Addr().String()
}

func say(t *testing.T, text string, speaker *gorilla.Conn, listeners ...*gorilla.Conn) {
	t.Helper()
	require.NoError(t, speaker.WriteMessage(gorilla.TextMessage, []byte(text)))
	for _, member := range append(listeners, speaker) {
		expect(t, member, gorilla.TextMessage, []byte(text))
	}
}

// awaitRoom has speaker repeat itself until listener hears it, and has listener catch up.
// Until then listener may hear only what was said while the processes were apart.
func awaitRoom(t *testing.T, speaker, listener *gorilla.Conn) {
	hearUntil := func(want string) error {
		for {
			_, text, err := listener.ReadMessage()
			if err != nil || string(text) == want {
				return err
			}
			assert.Contains(t, []string{"again?", "apart"}, string(text))
		}
	}
	heard := make(chan error, 1)
	go func() { heard <- hearUntil("again?") }()
	for waiting := true; waiting; {
		say(t, "again?", speaker)
		select {
		case err := <-heard:
			require.NoError(t, err)
			waiting = false
		case <-time.After(50 * time.Millisecond):
		}
	}
	say(t, "mark", speaker)
	require.NoError(t, hearUntil("mark"))
}

// talk checks that every message reaches the listener once, whole and in order.
func talk(t *testing.T, speaker, listener *gorilla.Conn) {
	for _, text := range samples() {
		say(t, string(text), speaker, listener)
	}
	const burst = 500
	for i := range burst {
		require.NoError(t, speaker.WriteMessage(gorilla.BinaryMessage, []byte("\xff "+strconv.Itoa(i))))
	}
	for i := range burst {
		expect(t, speaker, gorilla.BinaryMessage, []byte("\xff "+strconv.Itoa(i)))
		expect(t, listener, gorilla.BinaryMessage, []byte("\xff "+strconv.Itoa(i)))
	}
}

func TestTwoProcessesShareTheRoom(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it builds the program, and runs Redis and HAProxy: set " + testenv.LongVariable)
	}
	program, socket := servertest.Build(t), filepath.Join(t.TempDir(), "r")
	server, _ := startRedis(t, socket)
	one := servertest.Run(t, program, "-loops", "1", "-deflate", "-redis", "unix://"+socket)
	two := servertest.Run(t, program, "-loops", "1", "-deflate", "-redis", "unix://"+socket)
	front := startHAProxy(t, one, two)
	ann, bob := dial(t, "ws://"+front+"/room", false), dial(t, "ws://"+front+"/room", true)
	awaitRoom(t, ann, bob)
	talk(t, ann, bob)
	talk(t, bob, ann)

	// Without Redis the members of one process still hear each other.
	require.NoError(t, server.Process.Kill())
	_ = server.Wait()
	say(t, "apart", ann)
	server, control := startRedis(t, socket)
	awaitRoom(t, ann, bob)
	awaitRoom(t, bob, ann)
	for _, foreign := range []string{"", "other", "other text \xff"} {
		require.NoError(t, control.Publish(t.Context(), topic, foreign).Err())
	}
	talk(t, ann, bob)

	// A Redis that hangs does not halt the room.
	require.NoError(t, server.Process.Signal(syscall.SIGSTOP))
	for range 2000 {
		say(t, "apart", ann)
	}
	require.NoError(t, server.Process.Signal(syscall.SIGCONT))
	awaitRoom(t, ann, bob)

	// What a member has said is published before its process ends. HAProxy then sends
	// the member to the other one.
	say(t, "last words", ann)
	require.NoError(t, one.Signal(syscall.SIGTERM))
	_, _, err := ann.ReadMessage()
	require.True(t, gorilla.IsCloseError(err, gorilla.CloseGoingAway), "%v", err)
	require.NoError(t, ann.Close())
	expect(t, bob, gorilla.TextMessage, []byte("last words"))
	stderr, err := one.Wait()
	assert.NoError(t, err)
	assert.Contains(t, stderr, "other processes are missing")
	join(t, front, false, bob)
}

func TestARedisThatCannotBeUsedIsReported(t *testing.T) {
	for addr, want := range map[string]string{
		"unix://" + filepath.Join(t.TempDir(), "r"): "cannot subscribe to Redis",
		"http://127.0.0.1:1":                        "needs a host:port",
	} {
		_, err := newBridge(servertest.Context(t), servertest.Group(t), addr, nil)
		assert.ErrorContains(t, err, want)
	}
}
