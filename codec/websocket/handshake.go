package websocket

// This file owns what both ends of the opening handshake share (RFC 6455, section 4).

import (
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

const (
	keyField         = "Sec-WebSocket-Key"
	acceptField      = "Sec-WebSocket-Accept"
	versionField     = "Sec-WebSocket-Version"
	subprotocolField = "Sec-WebSocket-Protocol"
	extensionsField  = "Sec-WebSocket-Extensions"

	version   = "13"
	nonceSize = 16
)

// ErrHandshake is an opening handshake that was refused, or that breaks RFC 6455.
var ErrHandshake = errors.New("websocket: handshake failed")

// acceptFor returns the proof that a server has understood a client's key.
func acceptFor(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// listOf joins the values of all fields of a name with commas, as RFC 9110 allows. If a
// field that must come once is repeated, the joined value fails its check.
func listOf(header *http1.Header, name string) string {
	return strings.Join(header.Values(name), ",")
}

// An agreement is the outcome of a handshake.
type agreement struct {
	subprotocol string
	terms       deflateTerms
	deflate     bool
}

// install adds the codec, and then the application's handlers.
func (a agreement) install(ch *core.Channel, config *config, initialize core.Initializer) error {
	if a.subprotocol != "" {
		subprotocolKey.Set(ch, a.subprotocol)
	}
	if err := ch.Pipeline().Add(newCodec(config, a.terms, a.deflate)); err != nil || initialize == nil {
		return err
	}
	return initialize(ch)
}

var subprotocolKey = core.NewKey[string]("websocket.Subprotocol")

// Subprotocol returns the subprotocol that the handshake agreed on, or "". It is
// known from the initializer on. Any goroutine may call it.
func Subprotocol(ch *core.Channel) string {
	name, _ := subprotocolKey.Get(ch)
	return name
}
