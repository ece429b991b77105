package conformance

import (
	"net"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func staleHandle(x *trial) {
	s := x.serve(x.group(), with(echo()))
	old, far := s.connect()
	old.write(payload(x.flood()))
	old.await(unwritable)
	old.ch.Abort(nil)
	old.closesWith(core.ErrAborted)
	far.hangUp()

	_, heir := s.connect()
	failure(x, old.ch.Send("stale"), net.ErrClosed, "a write on the closed channel")
	old.ch.Pause()
	old.ch.Flush()
	old.ch.CloseWrite()
	old.ch.Close()
	old.ch.Abort(nil)
	heir.ping()
	heir.expectSilence("from operations on another channel")
}

// staleEvent has one batch of events close a channel, accept another in its
// place, and then report on the first.
func staleEvent(x *trial) {
	g := x.group()
	s := x.serve(g, with(echo()))
	for range 5 {
		victim, victimPeer := x.dial(g, nil, core.OnLoop(s.Loop()))
		_, killerPeer := x.dial(g, with(&hooks{read: func(*core.Context, *core.Buffer) { victim.ch.Abort(nil) }}), core.OnLoop(s.Loop()))
		release := x.block(s.Loop())
		killerPeer.say("kill")
		heirPeer := x.dialRaw(s.Addr())
		victimPeer.say("not for the heir")
		victimPeer.closeWrite()
		release()
		receive(x, victim.ch.Closed().Done(), "the aborted channel to close")
		heir := s.next()
		heirPeer.ping()
		heir.hear("ping")
		require.Equal(x, []event{active, read}, heir.life())
	}
}

func churn(x *trial) {
	g := x.group(core.WithLoops(2))
	s := x.serve(g, with(echo()))
	x.together(10, func(client int) {
		for round := range 10 {
			name := strconv.Itoa(client) + "/" + strconv.Itoa(round)
			near := x.dialTo(g, s.Addr(), nil)
			near.write(name)
			near.hear(name)
			if round%2 == 0 {
				near.ch.Abort(nil)
				continue
			}
			near.ch.CloseWrite()
			near.closesCleanly()
		}
	})
	x.eventually(func() bool { return g.Stats().Channels == 0 }, "both ends of every connection to close")
}
