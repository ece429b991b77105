package load

import (
	"bytes"
	"fmt"
	"math/rand/v2"
)

// variants is how many different requests there are. A reply that is stale, or
// meant for another connection, passes for right once in that many times.
const variants = 4093

// A script hands out requests as windows on one block of random text, so that
// making a request costs nothing and checking its reply is one comparison.
type script struct {
	text   []byte
	size   int
	stride int
}

func newScript(size, line int, seed uint64) *script {
	s := &script{size: size, stride: max(line, 1)}
	s.text = make([]byte, size+variants*s.stride)
	random := rand.New(rand.NewPCG(seed, 1))
	for i := range s.text {
		s.text[i] = byte('!' + random.IntN('~'-'!'))
		if line > 0 && i%line == line-1 {
			s.text[i] = '\n'
		}
	}
	return s
}

// request returns the nth request. The caller must not change it.
func (s *script) request(n uint64) []byte {
	at := int(n%variants) * s.stride
	return s.text[at : at+s.size]
}

// verify checks that got is the start of owed.
func verify(got, owed []byte) error {
	if bytes.HasPrefix(owed, got) {
		return nil
	}
	at := 0
	for at < len(owed) && got[at] == owed[at] {
		at++
	}
	const shown = 16
	got, owed = got[at:], owed[at:]
	return fmt.Errorf("%w: got %q, want %q", ErrWrongReply, got[:min(len(got), shown)], owed[:min(len(owed), shown)])
}
