package websocket

// This file owns pings and pongs: answering them, and the heartbeat that finds a dead peer.

import (
	"fmt"
	"time"

	"github.com/gyre/gyre/core"
)

const (
	// heartbeatPayload tells the pongs for heartbeats from those for a [Ping].
	heartbeatPayload = "\x00hb"
	// maxOwedPongs bounds the answers that wait for a peer which does not read. RFC 6455
	// asks only that the latest ping be answered.
	maxOwedPongs = 16
)

// A pulse is what the heartbeat knows of the peer.
type pulse uint8

const (
	pulseSilent pulse = iota // nothing has arrived since the last check
	pulseHeard               // something has
	pulseAsked               // nothing has since the last check, which pinged
)

// startTimeout starts the one timeout, which is the heartbeat's until the closing handshake
// begins. Core runs it only for time in which the peer keeps the channel waiting.
func (h *frameCodec) startTimeout(after time.Duration) {
	if h.timeout == nil {
		h.timeout = h.owner.Context().NewAnswerTimeout(h.timedOut)
	}
	h.timeout.Reset(after)
}

// timedOut checks the peer once in each period. That spares each read the cost of resetting
// a timer: it only sets the pulse.
func (h *frameCodec) timedOut() {
	switch {
	case h.closing.begun():
		h.closeTimedOut()
	case h.pulse == pulseHeard:
		h.pulse = pulseSilent
		h.startTimeout(h.config.heartbeat)
	case h.pulse == pulseSilent:
		h.pulse = pulseAsked
		h.startTimeout(h.config.heartbeat)
		h.writeControl(opPing, []byte(heartbeatPayload))
	case h.closing.sentClose():
		h.fail(fmt.Errorf("%w: no answer to a Close frame in %v", ErrTimeout, h.config.heartbeat))
	default:
		h.fail(fmt.Errorf("%w: no answer to a ping in %v", ErrTimeout, h.config.heartbeat))
	}
}

func (h *frameCodec) readControl(opcode byte, payload []byte) error {
	if opcode == opClose {
		return h.readClose(payload)
	}
	c := h.owner.Context()
	if err := h.allowance.spend(c); err != nil {
		return err
	}
	switch {
	case h.closing.dropping():
	case opcode == opPing:
		h.writeControl(opPong, payload)
		c.FireEvent(h.reader.pingEvent(payload))
	case string(payload) != heartbeatPayload:
		c.FireEvent(Pong(payload))
	}
	return nil
}

// pingEvent allocates only if the payload is new, which for most peers it never is.
func (r *reader) pingEvent(payload []byte) any {
	if last, ok := r.lastPing.(Ping); !ok || string(last) != string(payload) {
		r.lastPing = Ping(payload)
	}
	return r.lastPing
}

// owedFrames are the codec's own frames that were put off because the channel was unwritable.
// They would only have waited behind the backlog, and could have been the writes that overflow it.
type owedFrames struct {
	heartbeat bool
	pongs     []string
}

var owedKey = core.NewKey[*owedFrames]("websocket: owed frames")

// writeControl sends a heartbeat or a pong, unless a Close frame has been sent.
func (h *frameCodec) writeControl(opcode byte, payload []byte) {
	switch {
	case h.closing.sentClose():
	case !h.owes && h.channel().Writable():
		h.writeFrame(finalBit|opcode, payload)
	default:
		h.owe(opcode, payload)
	}
}

func (h *frameCodec) owe(opcode byte, payload []byte) {
	if !h.owes {
		h.owes = true
		owedKey.Set(h.channel(), &owedFrames{})
	}
	if owed, _ := owedKey.Get(h.channel()); opcode == opPing {
		owed.heartbeat = true
	} else {
		owed.pongs = append(owed.pongs[max(len(owed.pongs)+1-maxOwedPongs, 0):], string(payload))
	}
}

func (h *frameCodec) OnWritability(_ *core.Context, writable bool) {
	if writable && h.owes && !h.closing.sentClose() {
		h.writeOwed()
	}
}

// writeOwed is also called ahead of each message, so that a program which keeps the channel
// unwritable still answers its pings.
func (h *frameCodec) writeOwed() {
	owed, _ := owedKey.Get(h.channel())
	owedKey.Set(h.channel(), nil)
	h.owes = false
	for _, payload := range owed.pongs {
		h.writeFrame(finalBit|opPong, []byte(payload))
	}
	if owed.heartbeat {
		h.writeFrame(finalBit|opPing, []byte(heartbeatPayload))
	}
}
