// This file owns SETTINGS: what this end announces, and what the peer has.

package http2

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

const (
	settingTableSize       = 1
	settingPush            = 2
	settingMaxStreams      = 3
	settingWindow          = 4
	settingMaxFrame        = 5
	settingMaxList         = 6
	settingConnectProtocol = 8
)

type peerSettings struct {
	window     int32
	maxStreams uint32
	maxList    uint32
	// connectProtocol says that a server takes the extended CONNECT of RFC 8441.
	connectProtocol bool
	known           bool // the first SETTINGS has come
}

// assumedSettings hold until the peer's arrive. The protocol starts with no limit on
// streams, but 100 is the least that it recommends to servers.
var assumedSettings = peerSettings{window: protocolWindow, maxStreams: 100, maxList: math.MaxUint32}

// greet sends this end's preface. No setting is below the protocol's default, except for the
// limit on streams, which is enforced by refusing them. So none has to wait for its acknowledgement.
func (n *conn) greet() {
	var payload []byte
	set := func(id uint16, value int) {
		payload = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(payload, id), uint32(value))
	}
	if n.isClient() {
		n.c.WriteBytes([]byte(Preface))
		set(settingPush, 0)
	} else {
		set(settingMaxStreams, n.limits.MaxStreams)
		set(settingConnectProtocol, 1)
	}
	set(settingWindow, firstWindow)
	set(settingMaxList, listLimit(n.limits))
	n.sendFrame(FrameSettings, 0, 0, payload)
	n.sendNumber(FrameWindowUpdate, 0, connectionWindow-protocolWindow)
}

func (n *conn) receiveSettings(f *Frame) *Error {
	switch {
	case f.has(FlagAck):
		return nil
	case len(f.Payload) > 6*maxSettings:
		return overLimit(0, CodeEnhanceYourCalm, "a SETTINGS frame", 6*maxSettings)
	case !n.peer.known:
		n.peer.known, n.peer.maxStreams = true, math.MaxUint32
		if fault := n.checkSecurity(); fault != nil {
			return fault
		}
	}
	window := n.peer.window
	for p := f.Payload; len(p) > 0; p = p[6:] {
		if fault := n.apply(binary.BigEndian.Uint16(p), binary.BigEndian.Uint32(p[2:])); fault != nil {
			return fault
		}
	}
	if shift := n.peer.window - window; shift != 0 {
		for _, s := range slices.Clone(n.streams) {
			if !s.widen(shift) {
				return connectionFault(CodeFlowControlError, "a change of SETTINGS takes a window past 2^31-1")
			}
		}
	}
	n.sendFrame(FrameSettings, FlagAck, 0, nil)
	if n.stage < draining {
		n.announceCapacity()
	}
	return nil
}

func (n *conn) apply(id uint16, value uint32) *Error {
	valid, code := true, CodeProtocolError
	switch id {
	case settingTableSize:
		n.encoder.SetLimit(value)
	case settingPush:
		valid = value == 0 || value == 1 && !n.isClient()
	case settingMaxStreams:
		n.peer.maxStreams = value
	case settingWindow:
		valid, code = value <= max31, CodeFlowControlError
		n.peer.window = int32(value & max31)
	case settingMaxFrame:
		valid = value >= maxPayload && value <= largestPayload
	case settingMaxList:
		n.peer.maxList = value
	case settingConnectProtocol:
		valid = value == 1 || value == 0 && !n.peer.connectProtocol
		n.peer.connectProtocol = value == 1
	}
	if !valid {
		return connectionFault(code, fmt.Sprintf("the setting %d cannot have the value %d", id, value))
	}
	return nil
}
