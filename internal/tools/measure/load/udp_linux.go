package load

// This file is the protocol "udp": an echo with one datagram in flight on each
// socket. Nothing is sent again, so a datagram that is lost ends in [ErrStalled].

func init() {
	protocols["udp"] = protocol{engine: func(cfg Config, seed uint64) engine {
		e := newNativeEngine(cfg, echoDialogues(cfg, seed)).(*epollEngine)
		e.datagrams = true
		return e
	}}
}
