package load

// This file owns the WebSocket load: binary messages of Config.Size bytes to /ws,
// or with Fanout to /room. It is written apart from the codec that it measures.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// The values of [Config.Protocol] for WebSocket. The second offers
// permessage-deflate, but cannot read a compressed reply.
const (
	WebSocket                = "websocket"
	WebSocketOfferingDeflate = "websocket-offering-deflate"
)

func init() {
	protocols[WebSocket] = protocol{dialogues: webSocketDialogues}
	protocols[WebSocketOfferingDeflate] = protocol{dialogues: webSocketDialogues}
}

// The key and its answer are the example in RFC 6455.
const (
	webSocketKey    = "dGhlIHNhbXBsZSBub25jZQ=="
	webSocketAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
)

// framedVariants is fewer than variants, as each must be framed beforehand.
const framedVariants = 31

// A webSocketScript is what the connections of one thread share.
type webSocketScript struct {
	handshake         []byte
	requests, replies [framedVariants][]byte
}

func webSocketDialogues(cfg Config, seed uint64) func() dialogue {
	s := new(webSocketScript)
	path, offer := "/ws", ""
	if cfg.Fanout {
		path = "/room"
	}
	if cfg.Protocol == WebSocketOfferingDeflate {
		offer = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n"
	}
	s.handshake = fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %v\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n%s\r\n", path, cfg.Addr, webSocketKey, offer)
	text := newScript(cfg.Size, 0, seed)
	for i := range framedVariants {
		for j := range max(cfg.Batch, 1) {
			payload := text.request(uint64(i + j*framedVariants))
			s.requests[i] = appendBinaryFrame(s.requests[i], payload, []byte{byte(i + 1), byte(j), 0x5a, 0xc3})
			s.replies[i] = appendBinaryFrame(s.replies[i], payload, nil)
		}
	}
	return func() dialogue { return &webSocketDialogue{script: s} }
}

// appendBinaryFrame masks the payload unless key is nil.
func appendBinaryFrame(p, payload, key []byte) []byte {
	const finalBinary = 0x82
	var masked byte
	if key != nil {
		masked = 0x80
	}
	switch size := len(payload); {
	case size < 126:
		p = append(p, finalBinary, masked|byte(size))
	case size <= math.MaxUint16:
		p = binary.BigEndian.AppendUint16(append(p, finalBinary, masked|126), uint16(size))
	default:
		p = binary.BigEndian.AppendUint64(append(p, finalBinary, masked|127), uint64(size))
	}
	p = append(p, key...)
	for i, b := range payload {
		if key != nil {
			b ^= key[i%len(key)]
		}
		p = append(p, b)
	}
	return p
}

type webSocketDialogue struct {
	script *webSocketScript
	head   []byte // of the answer to the handshake, so far
	open   bool
	echo   echoDialogue
}

func (d *webSocketDialogue) ask(serial uint64) []byte {
	if !d.open {
		return d.script.handshake
	}
	d.echo.owed = d.script.replies[serial%framedVariants]
	return d.script.requests[serial%framedVariants]
}

func (d *webSocketDialogue) hear(p []byte) (complete bool, err error) {
	if d.open {
		return d.echo.hear(p)
	}
	if d.head = append(d.head, p...); !bytes.Contains(d.head, []byte("\r\n\r\n")) {
		return false, nil
	}
	if !bytes.HasPrefix(d.head, []byte("HTTP/1.1 101 ")) || !bytes.Contains(d.head, []byte(webSocketAccept)) {
		return false, fmt.Errorf("%w: the handshake got %q", ErrWrongReply, d.head)
	}
	d.open, d.head = true, nil
	return true, nil
}
