package load

// This file owns the HTTP/1.1 load: GETs with five fields that vary, whose every answer must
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

	maxHTTPAnswer = 1 << 10
)

func init() { protocols[HTTP] = protocol{dialogues: httpDialogues} }

// httpScript is shared by the connections of one thread.
type httpScript struct {
	requests [framedVariants][]byte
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
	script := &httpScript{batch: batch}
	for i := range script.requests {
		for j := range batch {
			script.requests[i] = appendHTTPRequest(script.requests[i], i*batch+j)
		}
	}
	return func() dialogue { return &httpDialogue{httpScript: script} }
}

// appendHTTPRequest appends the nth request. Three of its fields differ from those of its
// neighbours, as behind a proxy, so that a server gains nothing by remembering the last.
func appendHTTPRequest(p []byte, n int) []byte {
	accepts := [...]string{"text/plain,text/html;q=0.9,*/*;q=0.8", "*/*", "application/json, text/plain, */*"}
	languages := [...]string{"en-US,en;q=0.5", "de-DE,de;q=0.9", "ja", "pt-BR,pt;q=0.9,en;q=0.8", "fr-CA"}
	return fmt.Appendf(p, "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:%d.0)\r\n"+
		"Accept: %s\r\nAccept-Language: %s\r\nConnection: keep-alive\r\n\r\n", 90+n, accepts[n%len(accepts)], languages[n%len(languages)])
}

func (d *httpDialogue) ask(serial uint64) []byte {
	d.owed = d.batch
	return d.requests[serial%framedVariants]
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
