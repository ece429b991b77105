package core

// This file is core's side of package corehook. It owns no state.

import (
	"github.com/gyre/gyre/internal/corehook"
	"github.com/gyre/gyre/internal/loopid"
)

func init() {
	corehook.Of = func(ch any) corehook.Channel { return (*hooked)(ch.(*Channel)) }
	corehook.IgnorePauses = func(timeout any) { timeout.(*Timeout).ignorePauses() }
}

// hooked implements corehook.Channel, without adding those methods to Channel.
type hooked Channel

func (h *hooked) Post(task func())     { h.loop.post(followUp(task)) }
func (h *hooked) CloseAsked() bool     { return h.life.closeAsked() }
func (h *hooked) Joined() bool         { return (*Channel)(h).joined() }
func (h *hooked) OnGroupLoop() bool    { return h.loop.group.InEventLoop() }
func (h *hooked) Workers() *loopid.Set { return &h.loop.group.workers }

func (h *hooked) ExcuseReset() { h.life.excuseReset((*Channel)(h)) }
