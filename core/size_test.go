package core

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestAnIdleChannelStaysSmall(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(Channel{})), 176)
	assert.LessOrEqual(t, int(unsafe.Sizeof(Context{})), 48)
	assert.LessOrEqual(t, int(unsafe.Sizeof(Timer{})), 64)
}

func TestReleasedStructsStillTakeUnkeyedLiterals(t *testing.T) {
	assert.EqualValues(t, 8, Stats{1, 2, 3, 4, 5, 6, 7, 8}.AcceptErrors)
	assert.EqualValues(t, 2, FileRegion{nil, 1, 2}.Length)
	assert.Len(t, Datagram{[]byte{1}, nil}.Data, 1)
}
