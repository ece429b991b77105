package websocket

// This file owns the server's half of the opening handshake.

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
)

// A Server turns requests of an [http1.Server] into WebSocket channels. It is
// made once for any number of them, and any goroutine may use it.
type Server struct {
	config  config
	origins []origin
}

// NewServer returns a server. It is safe with no options.
func NewServer(options ...ServerOption) (*Server, error) {
	s := &Server{config: defaultConfig(false)}
	for _, option := range options {
		if option == nil {
			return nil, errNilOption
		}
		if err := option.applyToServer(s); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Upgrade answers a request for a WebSocket. It then adds the codec to the
// request's channel and calls initialize, on the loop, to add the application's
// handlers.
//
// Over HTTP/2 the request is an extended CONNECT (RFC 8441), and the channel is its stream.
//
// Call it from the HTTP handler, or later from any goroutine. To refuse a
// handshake, answer with w and do not call it. Fields that are set on w go out
// with the answer, and a Sec-WebSocket-Protocol among them takes the place of
// [WithSubprotocols].
//
// A request that is no valid handshake gets status 400, 405 or 426, and one from
// a page of another origin 403; see [WithOrigins]. The future then fails with
// [ErrHandshake]. A program may ignore the future.
func (s *Server) Upgrade(w http1.ResponseWriter, r *http1.Request, initialize core.Initializer) *core.Future[*core.Channel] {
	status, fault := s.check(w.Header(), r)
	var agreed agreement
	if fault == "" {
		agreed, fault = s.negotiate(w.Header(), r.Header())
	}
	if fault != "" {
		future, complete := core.NewPromise[*core.Channel](r.Channel().Loop())
		refusal := fmt.Errorf("%w: %s", ErrHandshake, fault)
		complete(nil, errors.Join(refusal, w.RespondText(status, fault+"\n")))
		return future
	}
	if !overHTTP2(r) {
		w.Header().Set("Upgrade", "websocket")
		w.Header().Set(acceptField, acceptFor(r.Header().Get(keyField)))
	}
	return w.Upgrade(func(ch *core.Channel) error { return agreed.install(ch, &s.config, initialize) })
}

// check returns what is wrong with a request, if anything, and the status for a refusal.
func (s *Server) check(answer *http1.Header, r *http1.Request) (status int, fault string) {
	if overHTTP2(r) {
		status, fault = 400, checkConnect(answer, r)
	} else {
		status, fault = checkUpgrade(answer, r)
	}
	if fault == "" && r.Header().Has("Origin") && !s.allows(listOf(r.Header(), "Origin"), r.Host()) {
		return 403, "pages of this origin may not connect: the server's WithOrigins can allow them"
	}
	return status, fault
}

const (
	notASocket   = "this address takes only WebSocket connections"
	wrongVersion = "this server speaks only version 13 of WebSocket"
)

func overHTTP2(r *http1.Request) bool { return r.Version() == "HTTP/2.0" }

func checkUpgrade(answer *http1.Header, r *http1.Request) (status int, fault string) {
	request := r.Header()
	nonce, err := base64.StdEncoding.DecodeString(listOf(request, keyField))
	switch {
	case r.Method() != "GET":
		answer.Set("Allow", "GET")
		return 405, "a WebSocket handshake must be a GET"
	case !r.Upgrading() || !request.HasToken("Upgrade", "websocket"):
		askForUpgrade(answer)
		return 426, notASocket
	case listOf(request, versionField) != version:
		askForUpgrade(answer)
		return 426, wrongVersion
	case err != nil || len(nonce) != nonceSize:
		return 400, keyField + " must come once, and be 16 bytes in base64"
	}
	return 400, ""
}

// checkConnect looks for the :protocol in the Upgrade field, where the HTTP server puts it.
// There is no key, and no 426, since HTTP/2 cannot offer an upgrade.
func checkConnect(answer *http1.Header, r *http1.Request) (fault string) {
	switch {
	case r.Method() != "CONNECT" || !r.Header().HasToken("Upgrade", "websocket"):
		return notASocket
	case listOf(r.Header(), versionField) != version:
		answer.Set(versionField, version)
		return wrongVersion
	}
	return ""
}

// askForUpgrade sets the fields that a client's request and a 426 answer have in common.
func askForUpgrade(header *http1.Header) {
	header.Set("Upgrade", "websocket")
	header.Set("Connection", "Upgrade")
	header.Set(versionField, version)
}

// negotiate sets the answer's subprotocol and extensions.
func (s *Server) negotiate(answer, request *http1.Header) (agreed agreement, fault string) {
	offered := splitOutsideQuotes(listOf(request, subprotocolField), ',')
	isOffered := func(name string) bool { return slices.Contains(offered, name) }
	if chosen := listOf(answer, subprotocolField); chosen != "" {
		if !isOffered(chosen) {
			answer.Del(subprotocolField)
			return agreed, fmt.Sprintf("the subprotocol %q was not offered", chosen)
		}
		agreed.subprotocol = chosen
	} else if best := slices.IndexFunc(s.config.subprotocols, isOffered); best >= 0 {
		agreed.subprotocol = s.config.subprotocols[best]
		answer.Set(subprotocolField, agreed.subprotocol)
	}
	if s.config.deflate {
		agreed.terms, agreed.deflate = answerOffers(listOf(request, extensionsField), s.config.takeover)
	}
	answer.Del(extensionsField)
	if agreed.deflate {
		answer.Set(extensionsField, agreed.terms.String())
	}
	return agreed, ""
}
