// This file owns an upgrade through the proxy, from its request to the joining of the two channels.

package reverseproxy

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"strings"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

type upgrade struct {
	// translated is set if the client asked by the extended CONNECT of HTTP/2 (RFC 8441). Backends
	// are always asked over HTTP/1.1.
	translated bool
}

// askForUpgrade passes the client's wish on. It reports false if it has refused the request.
func (t *transit) askForUpgrade() bool {
	head := t.Head
	protocols := strings.Join(t.Request.Header().Values("Upgrade"), ", ")
	translated := t.Request.Version() == "HTTP/2.0"
	switch {
	case head.Method == "CONNECT" && (!translated || head.Target[0] != '/'):
		_ = t.Writer.RespondText(501, "This gateway makes no tunnels.\n")
		return false
	case translated:
		head.Method = "GET"
		if strings.EqualFold(protocols, "websocket") {
			var key [16]byte
			_, _ = rand.Read(key[:]) // it never fails
			head.Header.Set("Sec-WebSocket-Key", base64.StdEncoding.EncodeToString(key[:]))
		}
	case head.ContentLength != 0 || offersHTTP(protocols):
		return true // an upgrade is only an offer, and this one is declined
	}
	t.upgrade = &upgrade{translated}
	head.Header.Add("Connection", "Upgrade")
	head.Header.Add("Upgrade", protocols)
	return true
}

// offersHTTP reports whether an upgrade could lead to more requests, which would pass unseen
// by the route function.
func offersHTTP(protocols string) bool {
	for protocol := range strings.SplitSeq(strings.ToLower(protocols), ",") {
		if name, _, _ := strings.Cut(strings.TrimSpace(protocol), "/"); name == "h2c" || name == "h2" || name == "http" || name == "tls" {
			return true
		}
	}
	return false
}

var (
	errOtherProtocol = errors.New("reverseproxy: the backend switched to a protocol that was not offered")
	errNotSwitched   = errors.New("reverseproxy: the backend answered an upgrade with 2xx, which HTTP/2 would take for its acceptance")
)

// wouldPassForSwitch reports whether the client would take an ordinary answer for a 101.
func (t *transit) wouldPassForSwitch(status int) bool {
	return t.upgrade != nil && t.upgrade.translated && status/100 == 2
}

// switchProtocols passes a 101 on, and joins the two channels.
func (t *transit) switchProtocols(response *http1.Response) {
	protocol := response.Header.Get("Upgrade")
	if t.upgrade == nil || protocol == "" || !t.Head.Header.HasToken("Upgrade", protocol) {
		t.fail(errOtherProtocol) // the end of this answer ends the call
		return
	}
	var resume func()
	response.Upgrade(func(back *core.Channel) error {
		resume = back.Pause() // its first bytes wait for the join
		return nil
	}).OnComplete(func(back *core.Channel, err error) {
		if err != nil {
			t.fail(err)
			return
		}
		t.passHead(&response.ResponseHead)
		header := t.Writer.Header()
		header.Set("Upgrade", protocol)
		if t.upgrade.translated {
			header.Del("Sec-WebSocket-Accept")
		}
		t.Writer.Upgrade(func(front *core.Channel) error {
			if strings.EqualFold(protocol, "websocket") {
				if err := back.Pipeline().Add(&farewell{front: front}); err != nil {
					return err
				}
			}
			return core.Join(front, back)
		}).OnComplete(func(_ *core.Channel, err error) {
			if err != nil {
				back.Abort(err)
			}
			resume()
		})
	})
}
