//go:build !linux

package conformance

func peerCredentials(x *trial) { x.skipOnThisMachine("has no SO_PEERCRED of Linux's kind") }
