package http1_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/codec/http2"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/handler/proxyprotocol"
	"github.com/gyre/gyre/internal/testcert"
)

// overBothSchemes serves h in plaintext and behind TLS, for net/http's clients of both versions.
func overBothSchemes(t *testing.T, h http1.Handler, test func(t *testing.T, client *http.Client, url string)) {
	authority := testcert.New(t)
	config := authority.Server()
	config.NextProtos = []string{"h2", "http/1.1"}
	secure, err := handler.NewTLS(config)
	require.NoError(t, err)
	server, err := http2.NewServer(h, http1.WithMaxBody(0))
	require.NoError(t, err)
	for scheme, initialize := range map[string]core.Initializer{
		"http":  server.Serve,
		"https": func(ch *core.Channel) error { return errors.Join(ch.Pipeline().Add(secure.Server()), server.Serve(ch)) },
	} {
		for _, version := range []string{"1.1", "2"} {
			t.Run(scheme+"/"+version, func(t *testing.T) {
				protocols := new(http.Protocols)
				protocols.SetHTTP1(version != "2")
				protocols.SetHTTP2(version == "2")
				protocols.SetUnencryptedHTTP2(version == "2")
				client := &http.Client{Transport: &http.Transport{Protocols: protocols, TLSClientConfig: authority.Client()}, Timeout: patience}
				defer client.CloseIdleConnections()
				test(t, client, scheme+"://"+listen(t, newGroup(t, core.WithMaxBacklog(1<<20)), initialize))
			})
		}
	}
}

func digest(t testing.TB, r io.Reader) []byte {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	require.NoError(t, err)
	return sum.Sum(nil)
}

// The channels' backlog is limited to less than these bodies, so only streaming passes.
func TestLargeBodiesStreamBothWays(t *testing.T) {
	const size = 8 << 20
	want := digest(t, io.LimitReader(&pattern{}, size))
	overBothSchemes(t, func(w http1.ResponseWriter, r *http1.Request) {
		if r.Path() == "/loop" {
			echo(w, r)
			return
		}
		go func() {
			_, err := io.Copy(w, r.Body())
			assert.NoError(t, errors.Join(err, w.End()))
		}()
	}, func(t *testing.T, client *http.Client, url string) {
		for _, path := range []string{"/loop", "/goroutine"} {
			response, err := client.Post(url+path, "", io.LimitReader(&pattern{}, size))
			require.NoError(t, err)
			assert.Equal(t, want, digest(t, response.Body), path)
		}
	})
}

func TestFiles(t *testing.T) {
	content, name := patternOf(2<<20), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, content, 0o600))
	overBothSchemes(t, func(w http1.ResponseWriter, r *http1.Request) {
		file, err := os.Open(name)
		assert.NoError(t, err)
		region := core.FileRegion{File: file, Offset: 7, Length: int64(len(content)) - 7}
		switch r.Path() {
		case "/sized":
			_ = w.Start(200, region.Length+1)
		case "/beyond":
			region.Length++
		}
		w.WriteFile(region).OnComplete(func(struct{}, error) { _ = file.Close() })
		_, _ = io.WriteString(w, "!")
		_ = w.End()
	}, func(t *testing.T, client *http.Client, url string) {
		for _, path := range []string{"/sized", "/chunked"} {
			_, err := client.Head(url + path)
			require.NoError(t, err)
			response, err := client.Get(url + path)
			require.NoError(t, err)
			assert.Equal(t, digest(t, io.MultiReader(bytes.NewReader(content[7:]), strings.NewReader("!"))), digest(t, response.Body))
		}
		response, err := client.Get(url + "/beyond")
		require.NoError(t, err)
		assert.Equal(t, 500, response.StatusCode)
		assert.NoError(t, response.Body.Close())
	})
}

func TestAProducerWaitsForItsClientAndHearsItGo(t *testing.T) {
	var written atomic.Int64
	ended := make(chan error, 1)
	for name, produce := range map[string]http1.Handler{
		"on a goroutine": func(w http1.ResponseWriter, _ *http1.Request) {
			go func() {
				var err error
				for err == nil {
					written.Add(1 << 20)
					_, err = w.Write(make([]byte, 1<<20))
				}
				ended <- err
			}()
		},
		"on the loop": func(w http1.ResponseWriter, _ *http1.Request) {
			var more func(struct{}, error)
			more = func(_ struct{}, err error) {
				if err != nil {
					ended <- err
					return
				}
				for w.Writable() {
					written.Add(16 << 10)
					_, _ = w.Write(make([]byte, 16<<10))
				}
				w.WhenWritable().OnComplete(more)
			}
			more(struct{}{}, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			written.Store(0)
			conn := dial(t, serveOn(t, newGroup(t, core.WithMaxBacklog(256<<10)), produce))
			send(t, conn, get)
			_, err := io.CopyN(io.Discard, conn, 16<<20)
			require.NoError(t, err)
			assert.Less(t, written.Load(), int64(48<<20))
			require.NoError(t, conn.Close())
			assert.NotErrorIs(t, <-ended, core.ErrBacklogFull)
		})
	}
}

func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	conn := dial(t, serveOn(t, newGroup(t), gatherAndEcho))
	send(t, conn, post(sized(9<<20))+strings.Repeat("x", 64<<10))
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(answer), "413 Request Entity Too Large: the body is over the limit of 8388608 bytes")
}

func TestACutBodyWithoutFramingEndsInAReset(t *testing.T) {
	conn := dial(t, serveOn(t, newGroup(t), func(w http1.ResponseWriter, _ *http1.Request) {
		_, _ = io.WriteString(w, "part")
		w.Abort(nil)
	}))
	send(t, conn, "GET / HTTP/1.0\r\n\r\n")
	_, err := io.ReadAll(conn)
	assert.Error(t, err)
}

// A shutdownSignal is a handler that is closed when its channel is told of a shutdown.
type shutdownSignal chan struct{}

func (s shutdownSignal) OnShutdown(*core.Context) { close(s) }

func TestShutdownLetsARequestFinishItsOwnCall(t *testing.T) {
	asked, told := make(chan http1.ResponseWriter, 1), make(shutdownSignal)
	backend := "http://" + serveOn(t, newGroup(t), func(w http1.ResponseWriter, _ *http1.Request) { asked <- w })
	group := newGroup(t)
	client := newClient(t, group)
	addr := serveOn(t, group, func(w http1.ResponseWriter, r *http1.Request) {
		assert.NoError(t, r.Channel().Pipeline().Add(told))
		client.DoAsync(r.Context(), r.Channel().Loop(), &http1.ClientRequest{URL: backend}).OnComplete(func(response *http1.Response, err error) {
			if assert.NoError(t, err) {
				_ = w.Relay(response.Status, response.Body)
			}
		})
	})
	idle, conn := dial(t, addr), dial(t, addr)
	send(t, conn, get)
	w, done := <-asked, make(chan error)
	go func() { done <- group.Shutdown(context.Background()) }()
	_, _ = io.ReadAll(idle)
	<-told // Channels are told one by one, so the end of the idle one does not show this.
	require.NoError(t, w.RespondText(200, "in time"))
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Regexp(t, "(?s)Connection: close.*in time$", string(answer))
	assert.NoError(t, errors.Join(conn.Close(), idle.Close(), <-done))
}

func TestBehindTheProxyProtocolAndTLS(t *testing.T) {
	authority := testcert.New(t)
	secure, err := handler.NewTLS(authority.Server())
	require.NoError(t, err)
	receiver, err := proxyprotocol.NewReceiver([]string{"127.0.0.1"})
	require.NoError(t, err)
	server, err := http1.NewServer(func(w http1.ResponseWriter, r *http1.Request) {
		state, _ := handler.TLSState(r.Channel())
		_ = w.RespondText(200, r.Channel().RemoteAddr().String()+" "+state.ServerName)
	})
	require.NoError(t, err)
	addr := listen(t, newGroup(t), func(ch *core.Channel) error {
		err := ch.Pipeline().Add(receiver.Handler(), secure.Server())
		state, secured := handler.TLSState(ch)
		assert.True(t, secured && state == nil)
		return errors.Join(err, server.Serve(ch))
	})
	require.NoError(t, dial(t, addr).Close()) // the server's handler leaves without having been active
	conn := dial(t, addr)
	send(t, conn, "PROXY TCP4 192.0.2.1 192.0.2.2 5 6\r\n")
	secured := tls.Client(conn, authority.Client())
	send(t, secured, post("Connection: close"))
	answer, err := io.ReadAll(secured)
	require.NoError(t, err)
	assert.Regexp(t, `192\.0\.2\.1:5 localhost$`, string(answer))
}
