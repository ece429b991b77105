//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sock

import (
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestZonesAreSpelledAsPackageNetSpellsThem(t *testing.T) {
	all, err := net.Interfaces()
	require.NoError(t, err)
	require.NotEmpty(t, all)
	for _, device := range all {
		raw := &syscall.SockaddrInet6{Addr: [16]byte(net.ParseIP("fe80::1")), Port: 53, ZoneId: uint32(device.Index)}
		want := "[fe80::1%" + device.Name + "]:53"
		assert.Equal(t, want, netAddr("udp", raw).String())
		assert.Equal(t, want, peerAddr("tcp", raw).String())
		assert.EqualValues(t, device.Index, zoneIndex(device.Name))
		assert.EqualValues(t, device.Index, zoneIndex(strconv.Itoa(device.Index)))
		assert.Zero(t, testing.AllocsPerRun(100, func() { zoneIndex(zoneName(raw.ZoneId)) }), "the interfaces are listed again")
	}
	assert.Equal(t, "987654", zoneName(987654))
	assert.Zero(t, zoneIndex("no such interface"))
}
