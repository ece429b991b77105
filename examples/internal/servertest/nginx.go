package servertest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Nginx runs nginx on a free loopback port until the test ends, and returns its
// address. upstreams is the configuration before the server block, and locations the
// configuration inside it. Nginx skips the test if the program is not installed.
func Nginx(t testing.TB, upstreams, locations string) (addr string) {
	t.Helper()
	path, err := exec.LookPath("nginx")
	if err != nil {
		if path, err = exec.LookPath("/usr/sbin/nginx"); err != nil {
			t.Skip("nginx is not installed")
		}
	}
	// nginx inherits a socket that is listening already, so there is no port to guess or wait for.
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	require.NoError(t, err)
	defer func() { _ = socket.Close() }()

	dir, temporary := t.TempDir(), ""
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		temporary += fmt.Sprintf("%s_temp_path %s;\n", kind, kind)
	}
	config := fmt.Sprintf(`daemon off; pid pid; error_log error.log; events {}
		http { access_log off; client_max_body_size 0; %s %s server { listen %s; %s } }`, temporary, upstreams, listener.Addr(), locations)
	if os.Getuid() == 0 { // its worker would become nobody, who cannot read the test's directories
		config = "user root; " + config
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	cmd := exec.CommandContext(Context(t), path, "-p", dir, "-c", "nginx.conf", "-e", "error.log")
	cmd.Env, cmd.ExtraFiles = []string{"NGINX=3;"}, []*os.File{socket}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // which ends its worker too
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		ended := cmd.Wait() // the context has stopped it by now
		if log, _ := os.ReadFile(filepath.Join(dir, "error.log")); t.Failed() {
			t.Logf("nginx ended with %v, and logged:\n%s", ended, log)
		}
	})
	return listener.Addr().String()
}
