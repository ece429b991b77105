// This file owns the tests' client, which shares no code with the service.

package combined

import (
	"bufio"
	"bytes"
	"compress/flate"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// allContent compresses to about a half.
var allContent = sync.OnceValue(func() []byte {
	p := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	for i := range p {
		p[i] = 'a' + p[i]%16
	}
	return p
})

func content(size int) []byte { return allContent()[:size] }

func requireSame(t *testing.T, want, got []byte) {
	t.Helper()
	require.Equal(t, len(want), len(got), "length")
	require.True(t, bytes.Equal(want, got), "the bytes differ")
}

type client struct {
	t      *testing.T
	socket *net.TCPConn
	conn   interface {
		net.Conn
		CloseWrite() error
	}
	in      *bufio.Reader
	deflate bool
}

// connect sends nothing.
func (s *service) connect() *client { return s.connectTo(s.addr) }

func (s *service) connectTo(addr string) *client {
	conn, err := net.Dial("tcp", addr)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	socket := conn.(*net.TCPConn)
	return &client{t: s.t, socket: socket, conn: socket, in: bufio.NewReader(conn)}
}

const proxyHeader = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n"

func (s *service) dial() *client {
	c := s.connect()
	if s.client != nil {
		c.send(proxyHeader)
		secured := tls.Client(c.socket, s.client)
		require.NoError(s.t, secured.Handshake())
		c.conn, c.in = secured, bufio.NewReader(secured)
	}
	return c
}

func (c *client) send(text string) {
	_, err := io.WriteString(c.conn, text)
	require.NoError(c.t, err)
}

// sendMeanwhile is for more than the kernel holds. What is read shows whether it arrived.
func (c *client) sendMeanwhile(text string, thenEnd bool) {
	go func() {
		if _, _ = io.WriteString(c.conn, text); thenEnd {
			_ = c.conn.CloseWrite()
		}
	}()
}

func (c *client) reset() {
	_ = c.socket.SetLinger(0)
	_ = c.socket.Close()
}

func request(line string, fields ...string) string {
	return line + " HTTP/1.1\r\nHost: h\r\n" + strings.Join(append(fields, "\r\n"), "\r\n")
}

func get(path string, size int, fields ...string) string {
	return request("GET "+path, append(fields, fmt.Sprint("Size: ", size))...)
}

func post(path string, size int, fields ...string) string {
	return request("POST "+path, append(fields, fmt.Sprint("Content-Length: ", size))...) + string(content(size))
}

func (c *client) head(status int) *http.Response {
	c.t.Helper()
	response, err := http.ReadResponse(c.in, nil)
	require.NoError(c.t, err)
	require.Equal(c.t, status, response.StatusCode)
	return response
}

func (c *client) expect(from io.Reader, want []byte) {
	c.t.Helper()
	got, err := io.ReadAll(from)
	require.NoError(c.t, err)
	requireSame(c.t, want, got)
}

func (c *client) expectBody(size int) {
	c.t.Helper()
	c.expect(c.head(200).Body, content(size))
}

func handshake(path string, deflate bool, fields ...string) string {
	if deflate {
		fields = append(fields, "Sec-WebSocket-Extensions: permessage-deflate")
	}
	return request("GET "+path, append(fields, "Connection: Upgrade", "Upgrade: websocket",
		"Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")...)
}

func (s *service) dialSocket(path string, deflate bool) *client {
	c := s.dial()
	c.send(handshake(path, deflate))
	c.head(101)
	c.deflate = deflate
	return c
}

const (
	finalBit, compressedBit = 0x80, 0x40
	opBinary, opClose       = 2, 8
	flushTail               = "\x00\x00\xff\xff"
)

// frame masks with a key of zero.
func frame(first byte, payload []byte) string {
	head := []byte{first, 0x80 | byte(len(payload))}
	if size := len(payload); size > 0xffff {
		head = binary.BigEndian.AppendUint64([]byte{first, 0xff}, uint64(size))
	} else if size > 125 {
		head = binary.BigEndian.AppendUint16([]byte{first, 0xfe}, uint16(size))
	}
	return string(head) + "\x00\x00\x00\x00" + string(payload)
}

func message(payload []byte, deflate bool) string {
	if !deflate {
		return frame(finalBit|opBinary, payload)
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.HuffmanOnly)
	_, _ = w.Write(payload)
	_ = w.Flush()
	return frame(finalBit|compressedBit|opBinary, bytes.TrimSuffix(packed.Bytes(), []byte(flushTail)))
}

func closeFrame(code uint16) string {
	return frame(finalBit|opClose, binary.BigEndian.AppendUint16(nil, code))
}

func (c *client) take(n int) []byte {
	c.t.Helper()
	p := make([]byte, n)
	_, err := io.ReadFull(c.in, p)
	require.NoError(c.t, err)
	return p
}

// next returns a whole message, or a Close frame.
func (c *client) next() (opcode byte, payload []byte) {
	c.t.Helper()
	var first byte
	for final := false; !final; {
		head := c.take(2)
		size := int(head[1])
		switch size {
		case 126:
			size = int(binary.BigEndian.Uint16(c.take(2)))
		case 127:
			size = int(binary.BigEndian.Uint64(c.take(8)))
		}
		require.Equal(c.t, first == 0, head[0]&15 != 0, "a message is cut short by another")
		first, final = first|head[0], head[0]&finalBit != 0
		payload = append(payload, c.take(size)...)
	}
	if first&compressedBit != 0 {
		var err error
		payload, err = io.ReadAll(flate.NewReader(bytes.NewReader(append(payload, flushTail+"\x01"+flushTail...))))
		require.NoError(c.t, err)
	}
	return first & 15, payload
}

func (c *client) expectMessage(want []byte) {
	c.t.Helper()
	opcode, got := c.next()
	require.EqualValues(c.t, opBinary, opcode, "%.40q", got)
	requireSame(c.t, want, got)
}

func (c *client) expectClose(code uint16) {
	c.t.Helper()
	opcode, payload := c.next()
	require.EqualValues(c.t, opClose, opcode)
	require.Equal(c.t, code, binary.BigEndian.Uint16(payload))
}

func (c *client) expectEnd() {
	c.t.Helper()
	c.expect(c.in, nil)
	_ = c.conn.Close()
}
