package http2_test

// This file tests against outside programs, and over a link with a delay. All of it is slow.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/internal/testenv"
	"github.com/gyre/gyre/transport"
)

func need(t *testing.T, program string) (path string) {
	if !testenv.Long() {
		t.Skip("outside programs are slow: set " + testenv.LongVariable)
	}
	path, err := exec.LookPath(program)
	if err != nil {
		t.Skip(program + " is not installed")
	}
	return path
}

func run(t *testing.T, path string, input []byte, args ...string) (output string, err error) {
	cmd := exec.CommandContext(deadline(t), path, args...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &complaints, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &complaints)
	}
	return string(out), err
}

func TestH2spec(t *testing.T) {
	path := need(t, "h2spec")
	// h2spec expects a request with a body to stay open until that has ended.
	patient := func(w http1.ResponseWriter, r *http1.Request) {
		r.Body().Gather(1<<20, func([]byte, error) { _ = w.RespondText(200, "hello") })
	}
	everywhere(t, func(t *testing.T, on core.Transport, authority *testcert.Authority) {
		_, port, _ := net.SplitHostPort(start(t, newGroup(t, on), authority, serving(t, patient)).addr)
		args := []string{"--strict", "-h", "127.0.0.1", "-p", port, "-o", fmt.Sprint(int(patience.Seconds()) / 4)}
		if authority != nil {
			args = append(args, "--tls", "--insecure")
		}
		report, _ := run(t, path, nil, args...)
		_, failures, _ := strings.Cut(report, "Failures:")
		if authority != nil {
			assert.True(t, strings.Contains(report, "146 tests, 146 passed"), failures)
			return
		}
		// In cleartext, what is not the preface is a bad request of HTTP/1.1, and is answered so.
		assert.True(t, strings.Contains(report, "146 tests, 145 passed"), failures)
		assert.Contains(t, failures, "Sends invalid connection preface")
	})
}

func TestWithCurl(t *testing.T) {
	path := need(t, "curl")
	for _, authority := range []*testcert.Authority{nil, testcert.New(t)} {
		s := start(t, newGroup(t, transport.Default()), authority, serving(t, fullSite(t, nil)))
		curl := func(input []byte, page string, args ...string) string {
			output, err := run(t, path, input, append(args, "-sSk", "--noproxy", "*", "--http2-prior-knowledge", s.url()+page)...)
			assert.NoError(t, err, page)
			return output
		}
		assert.Equal(t, "hello2", curl(nil, "/", "-w", "%{http_version}"))
		assert.True(t, string(big) == curl(nil, "/file"))
		assert.True(t, string(big) == curl(big, "/echo", "--data-binary", "@-"))
		for range 25 {
			assert.Equal(t, "who are you?401", curl(bytes.Repeat(big, 4), "/refuse", "--data-binary", "@-", "-w", "%{http_code}"))
		}
	}
}

func TestWithNghttp(t *testing.T) {
	path := need(t, "nghttp")
	for _, authority := range []*testcert.Authority{nil, testcert.New(t)} {
		s := start(t, newGroup(t, transport.Default()), authority, serving(t, fullSite(t, nil)))
		// Small windows, no table, padding and CONTINUATION frames.
		output, err := run(t, path, big, "-w", "12", "-W", "13", "-c", "0", "-b", "9", "--continuation", "-d", "-", s.url()+"/echo")
		require.NoError(t, err)
		assert.True(t, string(big) == output)
		output, err = run(t, path, []byte("tea"), "-v", "--expect-continue", "--trailer", "sum: 3", "-d", "-", s.url()+"/copy")
		require.NoError(t, err)
		assert.Regexp(t, `(?s):status: 100.*:status: 200.*tea.*recv \(stream_id=\d+\) sum: 3`, output)
		output, err = run(t, path, nil, "-ns", "-m", "300", s.url()+"/who")
		require.NoError(t, err)
		assert.Len(t, regexp.MustCompile(` 200 .* /who`).FindAllString(output, -1), 300)
	}
}

// The page needs more streams than the server allows at once, cancels some, uploads, and has
// cookies, which the browser splits.
const page = `<script>
(async () => {
  document.cookie = "a=1"; document.cookie = "b=2";
  const text = (path, options) => fetch(path, options).then(r => r.text());
  const cancel = new AbortController();
  const cancelled = Array.from({length: 50}, (_, i) => text("/never?" + i, {signal: cancel.signal}).catch(() => 1));
  const many = await Promise.all(Array.from({length: 400}, (_, i) => text("/who?" + i)));
  cancel.abort();
  const upload = "x".repeat(3 << 20);
  const results = [new Set(many).size, many[7], (await Promise.all(cancelled)).length, (await text("/big")).length,
    await text("/echo", {method: "POST", body: upload}) == upload, await text("/refuse", {method: "POST", body: upload})];
  await fetch("/report?" + encodeURIComponent(results.join("|")));
})().catch(error => fetch("/report?" + encodeURIComponent(error)));
</script>`

func TestWithChromium(t *testing.T) {
	path, reports, rest := need(t, "chromium"), make(chan string, 1), fullSite(t, nil)
	s := start(t, newGroup(t, transport.Default()), testcert.New(t), serving(t, func(w http1.ResponseWriter, r *http1.Request) {
		switch r.Path() {
		case "/page":
			w.Header().Set("Content-Type", "text/html")
			_ = w.RespondText(200, page)
		case "/report":
			report, _ := url.QueryUnescape(r.RawQuery())
			reports <- report + "|" + r.Header().Get("Cookie")
			_ = w.Respond(204, nil)
		case "/favicon.ico":
			_ = w.Respond(404, nil)
		default:
			rest(w, r)
		}
	}))
	cmd := exec.CommandContext(deadline(t), path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--ignore-certificate-errors",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir(), s.url()+"/page")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // or it refuses to start
	}
	// The browser quits in good order when the pipe for its commands closes.
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	require.NoError(t, cmd.Start())
	defer func() {
		_ = errors.Join(commands.Close(), cmd.Wait(), theirCommands.Close(), theirAnswers.Close(), answers.Close())
	}()
	select {
	case report := <-reports:
		assert.Equal(t, "400|HTTP/2.0 true 7|50|1048576|true|who are you?|a=1; b=2", report)
	case <-deadline(t).Done():
		t.Error("the page has not reported")
	}
}

func TestTheClientAgainstNghttpd(t *testing.T) {
	path, authority, root := need(t, "nghttpd"), testcert.New(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(root, "big"), big, 0o600))
	cert, key := authority.Files(t)
	for scheme, security := range map[string][]string{"h2c": {"--no-tls"}, "https": {key, cert}} {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		addr := free.Addr().(*net.TCPAddr)
		cmd := exec.Command(path, append([]string{"-a", "127.0.0.1", "-d", root, "-m", "4", "-w", "12", "-b", "9", "-c", "100",
			"--echo-upload", "--trailer", "sum: 3", fmt.Sprint(addr.Port)}, security...)...)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = errors.Join(cmd.Process.Kill(), cmd.Wait()) })
		call := ourCaller(newClient(t, newGroup(t, transport.Default()), authority.Client(), http1.WithPoolLimit(1, 100)), scheme+"://"+addr.String())
		require.Eventually(t, func() bool { _, err := call(deadline(t), "HEAD", "/big", nil); return err == nil }, patience, 10*time.Millisecond)
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				_, got := call.fetch(t, "POST", "/", bytes.NewReader(big))
				assert.True(t, bytes.Equal(big, got))
			})
		}
		callers.Wait()
		r, err := call(deadline(t), "GET", "/big", nil)
		require.NoError(t, err)
		got, err := io.ReadAll(r.body)
		assert.True(t, bytes.Equal(big, got), err)
		assert.Equal(t, "3", r.trailer("Sum"))
	}
}

// delayed returns the address of a relay to addr, whose round trip takes that long.
func delayed(t testing.TB, addr string, roundTrip time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	type parcel struct {
		due  time.Time
		data []byte
	}
	carry := func(from, to net.Conn) {
		link, spare := make(chan parcel, 4096), make(chan []byte, 4096)
		go func() {
			for p := range link {
				time.Sleep(time.Until(p.due))
				_, _ = to.Write(p.data)
				select {
				case spare <- p.data[:cap(p.data)]:
				default:
				}
			}
			_ = to.Close()
		}()
		defer close(link)
		for {
			var data []byte
			select {
			case data = <-spare:
			default:
				data = make([]byte, 128<<10)
			}
			n, err := from.Read(data)
			if err != nil {
				return
			}
			link <- parcel{time.Now().Add(roundTrip / 2), data[:n]}
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", addr); err == nil {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	return listener.Addr().String()
}

// BenchmarkLongLink sends 256 MiB on one stream of a new connection, with a round trip of 50 ms.
// The relay has no limit of its own, so the windows set the rate.
func BenchmarkLongLink(b *testing.B) {
	const count = 256
	content := func() io.Reader {
		parts := make([]io.Reader, count)
		for i := range parts {
			parts[i] = bytes.NewReader(big)
		}
		return io.MultiReader(parts...)
	}
	move := func(w io.Writer, body io.Reader, method string) {
		_, _ = io.Copy(io.Discard, body)
		if method == "GET" {
			_, _ = io.Copy(w, content())
		}
	}
	ours := start(b, newGroup(b, transport.Default()), nil, serving(b, func(w http1.ResponseWriter, r *http1.Request) {
		go func() { move(w, r.Body(), r.Method()); _ = w.End() }()
	}, http1.WithMaxBody(0)))
	theirs := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { move(w, r.Body, r.Method) }))
	theirs.Config.Protocols = new(http.Protocols)
	theirs.Config.Protocols.SetUnencryptedHTTP2(true)
	theirs.Start()
	b.Cleanup(theirs.Close)
	for name, connect := range map[string]func(*testing.B) caller{
		"gyre": func(b *testing.B) caller {
			return (&service{addr: delayed(b, ours.addr, 50*time.Millisecond)}).ourCaller(b, newGroup(b, transport.Default()))
		},
		"nethttp": func(b *testing.B) caller {
			s := &service{addr: delayed(b, theirs.Listener.Addr().String(), 50*time.Millisecond)}
			return goCaller(s.goClient(b, 2), s.url())
		},
	} {
		for method, body := range map[string]func() io.Reader{"GET": func() io.Reader { return nil }, "POST": content} {
			b.Run(name+"/"+method, func(b *testing.B) {
				b.SetBytes(count * int64(len(big)))
				for b.Loop() {
					r, err := connect(b)(deadline(b), method, "/", body())
					require.NoError(b, err)
					_, err = io.Copy(io.Discard, r.body)
					require.NoError(b, err)
				}
			})
		}
	}
}
