package load

// This file is the load of an HTTP/1.1 server that answers with the request's path.

import (
	"bytes"
	"fmt"
)

func init() {
	protocols["http-echo"] = protocol{dialogues: func(cfg Config, _ uint64) func() dialogue {
		return func() dialogue { return &pathDialogue{size: cfg.Size} }
	}}
}

// maxHead is the longest response head that a pathDialogue waits for.
const maxHead = 4 << 10

// A pathDialogue checks the status and the body of each response.
type pathDialogue struct {
	size                 int
	path, request, reply []byte
}

func (d *pathDialogue) ask(serial uint64) []byte {
	d.path = fmt.Appendf(d.path[:0], "/%0*d", d.size-1, serial)
	d.request = fmt.Appendf(d.request[:0], "GET %s HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n", d.path)
	d.reply = d.reply[:0]
	return d.request
}

func (d *pathDialogue) hear(p []byte) (complete bool, err error) {
	d.reply = append(d.reply, p...)
	head, body, whole := bytes.Cut(d.reply, []byte("\r\n\r\n"))
	if !whole && len(head) <= maxHead {
		return false, nil
	}
	if !whole || !bytes.HasPrefix(head, []byte("HTTP/1.1 200 ")) {
		return false, fmt.Errorf("%w: got %.40q, want a response with status 200", ErrWrongReply, head)
	}
	return len(body) == len(d.path), verify(body, d.path)
}
