package reverseproxy_test

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/internal/testenv"
)

// skipHead reads a head without allocating.
func skipHead(in *bufio.Reader) error {
	for {
		if line, err := in.ReadSlice('\n'); err != nil || len(line) == len("\r\n") {
			return err
		}
	}
}

func TestAUsualRequestAllocatesLittle(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector allocates")
	}
	request := []byte("GET /items/7 HTTP/1.1\r\nHost: site.test\r\nUser-Agent: test/1.0\r\nAccept: */*\r\nX-Request-Id: 12345\r\n\r\n")
	answer := []byte("HTTP/1.1 200 OK\r\nDate: Mon, 02 Jan 2006 15:04:05 GMT\r\nContent-Type: text/plain\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			for in := bufio.NewReader(conn); skipHead(in) == nil; {
				_, _ = conn.Write(answer)
			}
			_ = conn.Close()
		}
	}()
	r := &rig{T: t, asShipped: true}
	r.start(listener.Addr().String())
	conn, in := r.raw("")
	body := make([]byte, 2)
	allocations := testing.AllocsPerRun(200, func() {
		_, _ = conn.Write(request)
		_ = skipHead(in)
		_, _ = io.ReadFull(in, body)
	})
	assert.True(t, bytes.Equal(body, []byte("hi")))
	most := 6.0
	if r.group.Transport().LoopPerChannel {
		most = 12 // the call is on another loop
	}
	assert.LessOrEqual(t, allocations, most)
}
