package nethttp_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1/nethttp"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/internal/testenv"
)

// helloClient returns a function that makes one small request, and allocates nothing itself.
func helloClient(t testing.TB) (get func()) {
	server, err := nethttp.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "Hello!")
	}))
	require.NoError(t, err)
	addr, _ := listen(t, server.Serve, core.WithScribbling(false))
	conn, in := dial(t, addr, "")
	text := []byte(request("GET /", "User-Agent: test", "Accept: */*"))
	return func() {
		_, err := conn.Write(text)
		if err == nil {
			_, err = in.ReadSlice('!')
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestARequestAllocatesLittle(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector makes pools drop what they hold")
	}
	// Three of these start a goroutine, which a busy server seldom needs to do.
	assert.LessOrEqual(t, testing.AllocsPerRun(200, helloClient(t)), 20+testenv.AllocsPerWake())
}

func BenchmarkRequest(b *testing.B) {
	get := helloClient(b)
	b.ReportAllocs()
	for b.Loop() {
		get()
	}
}
