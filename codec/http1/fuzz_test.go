package http1_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/codec/http1"
)

// FuzzServer gives a whole connection any input. Whatever it is, the server must not
// fail by itself, must send only well-formed responses, and must end the connection.
// It also sends the input back as a field, which must never become two.
func FuzzServer(f *testing.F) {
	for input := range goodRequests {
		f.Add([]byte(input), uint8(3), uint8(len(input)))
	}
	f.Add([]byte(get+post("Expect: 100-continue", chunked)+"1\r\na\r\n0\r\n\r\n"+upgradeRequest+get), uint8(40), uint8(0b11100100))
	f.Fuzz(func(t *testing.T, input []byte, step, ways uint8) {
		var methods []string
		s := newSession(t, func(w http1.ResponseWriter, r *http1.Request) {
			methods = append(methods, r.Method())
			w.Header().Set("Echo", r.RawQuery()+r.Header().Get("A"))
			way := ways >> (len(methods) % 4 * 2) & 3
			switch {
			case r.Method() == "CONNECT" || way == 0:
				_ = w.RespondText(404, r.Path())
			case way == 1:
				gatherAndEcho(w, r)
			case way == 2:
				_, _ = r.Channel().Schedule(0, func() { gatherAndEcho(w, r) })
			default:
				echo(w, r)
			}
		}, http1.WithMaxHead(512), http1.WithMaxBody(512), http1.WithMaxPipelined(4))
		for rest := input; len(rest) > 0; {
			n := min(len(rest), 1+int(step))
			s.Feed(rest[:n])
			rest = rest[n:]
		}
		s.FeedEOF()
		require.True(t, s.OutputEnded())
		require.Empty(t, s.log.String())

		output := s.Output()
		wire := bufio.NewReader(bytes.NewReader(output))
		for answered := 0; ; {
			if _, err := wire.Peek(1); err != nil {
				require.GreaterOrEqual(t, answered, len(methods), "%q", output)
				break
			}
			request := &http.Request{Method: "GET"}
			if answered < len(methods) {
				request.Method = methods[answered]
			}
			response, err := http.ReadResponse(wire, request)
			require.NoError(t, err, "%q", output)
			if _, err := io.ReadAll(response.Body); err != nil { // a relayed body failed, or a bad HEAD was refused
				require.Error(t, s.Err(), "%q", output)
			}
			if response.StatusCode >= 200 {
				answered++
			}
		}

		s = newSession(t, func(w http1.ResponseWriter, _ *http1.Request) {
			name, value, _ := strings.Cut(string(input), "=")
			w.Header().Set("X"+name, value)
			_ = w.Respond(204, nil)
		})
		s.FeedString(get)
		if sent := string(s.Output()); !strings.HasPrefix(sent, "HTTP/1.1 500") {
			require.Regexp(t, "^HTTP/1.1 204 No Content\r\nX[^\r\n]*\r\nDate: [^\r\n]*\r\n\r\n$", sent)
		}
	})
}
