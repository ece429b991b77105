package seating

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEverySnapshotKeepsTheMembersOfItsMoment(t *testing.T) {
	random, people := rand.New(rand.NewPCG(1, 2)), make([]int, 40)
	var set Set[int]
	var snapshots []Snapshot[int]
	var wanted []map[*int]bool
	now := map[*int]bool{}
	for range 2000 {
		if person := &people[random.IntN(len(people))]; set.Has(person) {
			set.Remove(person, false)
			delete(now, person)
		} else {
			set.Add(person)
			now[person] = true
		}
		snapshots, wanted = append(snapshots, set.Snapshot()), append(wanted, maps.Clone(now))
	}
	for i, snapshot := range snapshots {
		require.LessOrEqual(t, snapshot.Seats(), 2*len(wanted[i]))
		for place := range snapshot.Seats() {
			if snapshot.Taken(place) {
				require.True(t, wanted[i][snapshot.At(place)])
				delete(wanted[i], snapshot.At(place))
			}
		}
		require.Empty(t, wanted[i])
	}
}
