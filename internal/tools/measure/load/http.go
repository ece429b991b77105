package load

// This file owns the HTTP/1.1 load: a GET with five fields, whose every answer must
// be a dated 200 with [HTTPBody].

import (
	"bytes"
	"fmt"
	"strings"
)

const (
	// HTTP is the [Config.Protocol] of this load. [Config.Batch] pipelines its requests.
	HTTP = "http"
	// HTTPBody is what the server must answer.
	HTTPBody = "Hello, World!"

	httpRequest = "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\n" +
		"Accept: text/plain,text/html;q=0.9,*/*;q=0.8\r\nAccept-Language: en-US,en;q=0.5\r\nConnection: keep-alive\r\n\r\n"
	maxHTTPAnswer = 1 << 10
)

func init() { protocols[HTTP] = protocol{dialogues: httpDialogues} }

// httpScript is shared by the connections of one thread.
type httpScript struct {
	requests []byte
	batch    int
	// checked is the last answer that was looked at in full. The next ones differ from
	// it only when the date changes, so the load can afford to check every one.
	checked []byte
}

type httpDialogue struct {
	*httpScript
	owed    int
	partial []byte
}

func httpDialogues(cfg Config, _ uint64) func() dialogue {
	batch := max(cfg.Batch, 1)
	script := &httpScript{requests: []byte(strings.Repeat(httpRequest, batch)), batch: batch}
	return func() dialogue { return &httpDialogue{httpScript: script} }
}

func (d *httpDialogue) ask(uint64) []byte {
	d.owed = d.batch
	return d.requests
}

func (d *httpDialogue) hear(p []byte) (complete bool, err error) {
	if len(d.partial) > 0 {
		p = append(d.partial, p...)
	}
	for ; len(p) > 0 && d.owed > 0; d.owed-- {
		if d.checked == nil || !bytes.HasPrefix(p, d.checked) {
			head, _, whole := bytes.Cut(p, []byte("\r\n\r\n"+HTTPBody))
			if !whole {
				break
			}
			if !isHelloHead(strings.ToLower(string(head)) + "\r\n") {
				return false, fmt.Errorf("%w: %q", ErrWrongReply, head)
			}
			d.checked = bytes.Clone(p[:len(head)+len("\r\n\r\n"+HTTPBody)])
		}
		p = p[len(d.checked):]
	}
	if len(p) > maxHTTPAnswer || len(p) > 0 && d.owed == 0 {
		return false, fmt.Errorf("%w: %.200q", ErrWrongReply, p)
	}
	d.partial = append(d.partial[:0], p...)
	return d.owed == 0, nil
}

func isHelloHead(head string) bool {
	return strings.HasPrefix(head, "http/1.1 200 ") && !strings.Contains(head, "\r\n\r\n") &&
		strings.Contains(head, "\r\ndate: ") && strings.Contains(head, "\r\ncontent-type: text/plain") &&
		strings.Contains(head, fmt.Sprintf("\r\ncontent-length: %d\r\n", len(HTTPBody)))
}
