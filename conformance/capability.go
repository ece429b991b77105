package conformance

import (
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func capabilityRules() []rule {
	return []rule{
		must("A transport has a name, and declares what it cannot do. A call that needs such a capability fails with `errors.ErrUnsupported`, and no other call does.",
			by("Info", transportInfo),
			by("Rebuild", declares(core.CapRebuild, func(x *trial) error { return x.group().RebuildSelectors(x.limited()) })),
			by("SelectStrategy", declares(core.CapSelectStrategy, groupWith(core.WithSelectStrategy(func(bool) core.SelectAction { return core.SelectBlock })))),
			by("IORatio", declares(core.CapIORatio, groupWith(core.WithIORatio(30)), func(x *trial) error { return x.group().SetIORatio(30) })),
			by("Datagrams", declares(core.CapDatagrams, bindUDP)),
			by("UnixDatagrams", declares(core.CapDatagrams|core.CapUnixDatagrams, bindUnixgram)),
			by("OSSockets", declares(core.CapOSSockets, groupWith(core.WithNoDelay(false)), groupWith(core.WithSendBuffer(socketBuffer))))),
	}
}

func (x *trial) requireUnsupported(err error, what string) {
	require.ErrorIs(x, err, errors.ErrUnsupported, "expected %s to be refused", what)
}

func transportInfo(x *trial) {
	require.NotEmpty(x, x.info.Name)
	require.Equal(x, x.info, x.transport.Info(), "expected Info not to change")
	require.Equal(x, x.info, x.group().Transport())
}

// declares returns the case that calls work exactly if the capability is there.
func declares(capability core.Capability, calls ...func(x *trial) error) func(x *trial) {
	return func(x *trial) {
		for _, call := range calls {
			if err := call(x); x.has(capability) {
				require.NoError(x, err, "expected a transport that lacks only %v to offer %v", x.info.Lacks, capability)
			} else {
				x.requireUnsupported(err, "a call that needs "+capability.String())
			}
		}
	}
}

func groupWith(option core.Option) func(x *trial) error {
	return func(x *trial) error {
		g, err := core.NewGroup(x.transport, core.WithLoops(1), option)
		if err == nil {
			x.stop(g)
		}
		return err
	}
}

func bindUDP(x *trial) error {
	_, err := x.group().ListenPacket(x.limited(), "udp", anyPort, nil)
	return err
}

func bindUnixgram(x *trial) error {
	x.needUnixDatagrams()
	path := x.tempPath()
	_, err := x.group().ListenPacket(x.limited(), "unixgram", path, nil)
	return err
}
