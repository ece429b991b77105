// Package conformance holds a [core.Transport] to Gyre's contract. One call in
// a test runs the whole suite:
//
//	func TestConformance(t *testing.T) { conformance.Run(t, mytransport.New()) }
//
// Each case is a subtest named Area/Case and belongs to one numbered rule of
// docs/contract.md, which a failure quotes. Every case runs under a watchdog,
// with [core.WithScribbling] on, and must leave no goroutine or descriptor
// behind. A case is skipped only for a [core.Capability] that the transport
// declares it lacks, for an optional interface such as [core.AckReporter] that its
// endpoints do without, or for something that the machine lacks, such as IPv6.
//
// # What a transport must offer the suite
//
// The far end of most connections is made with the transport's own Listen and
// Dial, on network "tcp" and address "127.0.0.1:0". Those connections need
// deadlines and a CloseWrite method, and Dial must not wait for the listener to
// accept. A transport that lacks
// [core.CapOSSockets] must buffer at most 256 KiB in each direction, and report
// a reset, a refused dial and an address in use as [syscall.ECONNRESET],
// [syscall.ECONNREFUSED] and [syscall.EADDRINUSE].
//
// # Variants
//
// The cases about streams, writes, backpressure, pauses, closes and shutdown run
// again over TLS, behind a codec, through an executor, and with the kernel's own
// socket buffers, under names such as Close/Abort_TLS_DefaultBuffers. Run takes
// a small share of those. With the environment variable GYRE_TEST_LONG set it
// takes them all, and a few slow cases too.
//
// # Slow machines
//
// The environment variable GYRE_TEST_TIME_SCALE multiplies every deadline:
// 10 suits an emulator, and 0.2 makes a hanging transport fail sooner.
package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gyre/gyre/core"
)

// Run runs the suite on a transport, as subtests of t. Only t's own goroutine
// may call it.
//
// The suite watches the whole process for leaks and CPU use, and one case
// lowers its descriptor limit, so no other test may run in parallel with it.
func Run(t *testing.T, transport core.Transport) {
	t.Helper()
	if transport == nil {
		t.Fatal("conformance: the transport is nil")
	}
	for a, area := range contract() {
		t.Run(area.name, func(t *testing.T) {
			for r, rule := range area.rules {
				broken := fmt.Sprintf("rule %s of docs/contract.md: %s", ruleNumber(a, r), rule.text)
				for _, c := range rule.cases {
					for _, v := range c.settings(transport.Info()) {
						name := strings.Join(append([]string{c.name}, v.names()...), "_")
						t.Run(name, func(t *testing.T) { runCase(t, transport, c.in(v), broken) })
					}
				}
			}
		})
	}
}

// An area is a section of the contract.
type area struct {
	name  string
	rules []rule
}

// A rule is one line of the contract. Its number is its position, so new rules
// go last.
type rule struct {
	text  string
	cases []testCase
}

type testCase struct {
	name  string
	run   func(x *trial)
	needs core.Capability
	// slow keeps the case out of the short suite.
	slow bool
	// varies makes the case run again in each variant, except those with a difference
	// that is in excluded. The short suite runs favourite, and a small share of the rest.
	varies              bool
	excluded, favourite variant
}

func ruleNumber(area, rule int) string { return fmt.Sprintf("%d.%d", area+1, rule+1) }

func must(text string, cases ...testCase) rule { return rule{text, cases} }

func by(name string, run func(x *trial)) testCase { return testCase{name: name, run: run} }

func (c testCase) needing(capability core.Capability) testCase {
	c.needs |= capability
	return c
}

func (c testCase) long() testCase {
	c.slow = true
	return c
}

// in returns the case as it runs in a variant.
func (c testCase) in(v variant) testCase {
	run := c.run
	c.run = func(x *trial) {
		x.enter(v)
		run(x)
	}
	return c
}

func contract() []area {
	return []area{
		{"Model", modelRules()},
		{"Loop", loopRules()},
		{"Timer", timerRules()},
		{"Poller", pollerRules()},
		{"Group", groupRules()},
		{"Listen", listenRules()},
		{"Dial", dialRules()},
		{"Stream", varied(streamRules())},
		{"Write", varied(writeRules())},
		{"Backpressure", varied(backpressureRules(), offerRules())},
		{"Pause", varied(pauseRules())},
		{"Close", varied(closeRules(), closeAskedRules())},
		{"HalfClose", varied(halfCloseRules())},
		{"Pipeline", slices.Concat(pipelineRules(), reentryRules(), changeRules())},
		{"Shutdown", varied(shutdownRules(), drainRules())},
		{"Socket", socketRules()},
		{"File", fileRules()},
		{"Datagram", datagramRules()},
		{"Capability", capabilityRules()},
		{"Codec", codecRules()},
		{"Handler", handlerRules()},
		{"Offload", offloadRules()},
		{"TLS", tlsRules()},
		{"NetConn", netConnRules()},
		{"Join", joinRules()},
		{"Progress", progressRules()},
		{"Memory", memoryRules()},
		{"ChannelSet", channelSetRules()},
		{"Await", awaitRules()},
		{"Child", childRules()},
	}
}
