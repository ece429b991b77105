package load

// This file owns the HTTP/2 load, which opens connections for weighing: one GET at a time
// on each, whose answer must be [HTTPBody]. It is written apart from the codec that it measures.

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// HTTP2 is the [Config.Protocol] of this load. It gives no window back, so a connection
// serves only some thousands of requests.
const HTTP2 = "http2"

// The frame types and flags of RFC 9113 that the load needs.
const (
	frameData, frameHeaders, frameReset, frameSettings, frameGoAway = 0, 1, 3, 4, 7
	flagEndStream, flagAck, flagEndHeaders                          = 1, 1, 4
	frameHeaderSize                                                 = 9
)

func init() {
	protocols[HTTP2] = protocol{dialogues: func(cfg Config, _ uint64) func() dialogue {
		// The method, scheme and path are entries of HPACK's static table, and the authority joins the dynamic one.
		fields := []byte("\x82\x86\x84\x41\x09localhost")
		if cfg.TLS != nil {
			fields[1] = 0x87
		}
		return func() dialogue { return &http2Dialogue{fields: fields} }
	}}
}

type http2Dialogue struct {
	fields       []byte
	requests     uint32
	unread, body []byte
}

func appendHTTP2Frame(p []byte, kind, flags byte, stream uint32, payload []byte) []byte {
	p = binary.BigEndian.AppendUint32(p, uint32(len(payload))<<8|uint32(kind))
	return append(binary.BigEndian.AppendUint32(append(p, flags), stream), payload...)
}

func (d *http2Dialogue) ask(uint64) (request []byte) {
	if d.requests == 0 {
		// A server sends its settings before it reads further, so they can be acknowledged unseen.
		request = appendHTTP2Frame([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), frameSettings, 0, 0, nil)
		request = appendHTTP2Frame(request, frameSettings, flagAck, 0, nil)
	}
	d.requests++
	d.body = nil
	return appendHTTP2Frame(request, frameHeaders, flagEndHeaders|flagEndStream, 2*d.requests-1, d.fields)
}

func (d *http2Dialogue) hear(p []byte) (complete bool, err error) {
	d.unread = append(d.unread, p...)
	for len(d.unread) >= frameHeaderSize {
		end := frameHeaderSize + int(binary.BigEndian.Uint32(d.unread)>>8)
		if len(d.unread) < end {
			break
		}
		kind, flags, payload := d.unread[3], d.unread[4], d.unread[frameHeaderSize:end]
		d.unread = d.unread[end:]
		switch kind {
		case frameReset, frameGoAway:
			return false, fmt.Errorf("%w: a frame of type %d, with %q", ErrWrongReply, kind, payload)
		case frameData:
			d.body = append(d.body, payload...)
			complete = flags&flagEndStream != 0
		}
	}
	if complete && !bytes.Equal(d.body, []byte(HTTPBody)) {
		return false, fmt.Errorf("%w: %.200q", ErrWrongReply, d.body)
	}
	return complete, nil
}
