package handler_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
	"github.com/gyre/gyre/internal/testcert"
	"github.com/gyre/gyre/looptest"
)

// rekeyer writes a client's records by RFC 8446, since crypto/tls answers key
// updates but never asks for one.
type rekeyer struct {
	t        *testing.T
	secret   []byte
	sequence uint64
}

func newRekeyer(t *testing.T) (*pair, *rekeyer) {
	var keyLog bytes.Buffer
	ca := testcert.New(t)
	client := ca.Client()
	client.KeyLogWriter = &keyLog
	p := pairOf(looptest.NewLoop(t), newTLS(t, client), newTLS(t, ca.Server())).shake()
	if suite := p.client.events[0].(handler.TLSEstablished).State.CipherSuite; suite != tls.TLS_AES_128_GCM_SHA256 {
		t.Skipf("this processor prefers %s, which the standard library does not export", tls.CipherSuiteName(suite))
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keyLog.String())[1])
	require.NoError(t, err)
	return p, &rekeyer{t: t, secret: secret}
}

func (r *rekeyer) derive(label string, size int) []byte {
	label = "tls13 " + label
	info := slices.Concat([]byte{0, byte(size), byte(len(label))}, []byte(label), []byte{0})
	key, err := hkdf.Expand(sha256.New, r.secret, string(info), size)
	require.NoError(r.t, err)
	return key
}

func (r *rekeyer) record(kind byte, content string) []byte {
	block, err := aes.NewCipher(r.derive("key", 16))
	require.NoError(r.t, err)
	aead, err := cipher.NewGCM(block)
	require.NoError(r.t, err)
	nonce := r.derive("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^r.sequence)
	r.sequence++
	header := []byte{23, 3, 3, 0, byte(len(content) + 1 + aead.Overhead())}
	return aead.Seal(slices.Clone(header), nonce, append([]byte(content), kind), header)
}

// updateThen asks for a key update, split over two records, and then sends data.
func (r *rekeyer) updateThen(data string) []byte {
	update := slices.Concat(r.record(22, "\x18\x00"), r.record(22, "\x00\x01\x01"))
	r.secret, r.sequence = r.derive("traffic upd", sha256.Size), 0
	return append(update, r.record(23, data)...)
}

func TestTLSAnswersKeyUpdatesInOrderWithOtherWrites(t *testing.T) {
	p, client := newRekeyer(t)
	context := p.server.Pipeline().Context(p.server.witness)
	require.NoError(t, context.AddBefore(core.OnMessage(func(_ *core.Context, in *core.Buffer) {
		// This write is still queued when the next update is answered.
		written := make(chan struct{})
		go func() {
			p.server.Send(in)
			close(written)
		}()
		<-written
	})))
	p.server.Feed(slices.Concat(client.updateThen("a"), client.updateThen("b"), client.updateThen("c")))
	p.server.Feed(slices.Collect(slices.Chunk(client.updateThen("d"), 1))...)
	wire := p.server.Output()
	assert.Len(t, wire, 4*(5+recordOverhead)+4*(1+recordOverhead))
	p.client.Feed(wire)
	assert.NoError(t, p.client.Err())
	assert.Equal(t, "abcd", string(p.client.data))
}

func TestTLSBoundsUnreadAnswersToKeyUpdates(t *testing.T) {
	p, client := newRekeyer(t)
	p.server.LimitOutput(0)
	var updates []byte
	for range 10000 {
		updates = append(updates, client.updateThen("x")...)
	}
	p.server.Feed(updates)
	assert.ErrorContains(t, p.server.Err(), "key updates")
}
