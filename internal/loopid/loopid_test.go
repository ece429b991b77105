package loopid

import (
	"testing"

	"github.com/petermattis/goid"
	"github.com/stretchr/testify/assert"
)

func TestAWrongIDIsNamed(t *testing.T) {
	assert.NoError(t, Verify())
	assert.ErrorContains(t, verify(goid.Get()+1), "update github.com/petermattis/goid")
}

func TestOwnershipMovesBetweenGoroutines(t *testing.T) {
	var owner Owner
	var set Set
	assert.False(t, owner.IsCaller())
	owner.Claim(&set)
	assert.True(t, owner.IsCaller() && set.HasCaller())
	done := make(chan bool)
	go func() {
		stranger := !owner.IsCaller() && !set.HasCaller()
		owner.Claim(&set)
		done <- stranger
	}()
	assert.True(t, <-done)
	assert.False(t, owner.IsCaller() || set.HasCaller())
	owner.Clear(&set)
	assert.Equal(t, &Set{}, &set)
}

func TestJoiningIsCounted(t *testing.T) {
	var set Set
	set.Join()
	set.Join()
	set.Leave()
	assert.True(t, set.HasCaller())
	set.Leave()
	assert.False(t, set.HasCaller())
}

func TestGoroutinesThatShareASlotAreToldApart(t *testing.T) {
	var set Set
	neighbour := goid.Get() + int64(len(set.slots))
	set.add(neighbour)
	assert.False(t, set.HasCaller())
	set.Join()
	assert.True(t, set.HasCaller())
	set.remove(neighbour)
	assert.True(t, set.HasCaller())
	set.Leave()
	assert.False(t, set.HasCaller())
}
