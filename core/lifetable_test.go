package core

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// reachable returns the states that events other than those left out can lead to.
func reachable(from lifeState, leftOut ...lifeEvent) map[lifeState]bool {
	found := map[lifeState]bool{from: true}
	for todo := []lifeState{from}; len(todo) > 0; todo = todo[1:] {
		row := lifeTable[todo[0].stage][todo[0].output]
		for _, e := range leftOut {
			row[e].next = from
		}
		for _, t := range row {
			if !found[t.next] {
				found[t.next], todo = true, append(todo, t.next)
			}
		}
	}
	return found
}

func TestEveryLifeEndsAndClosesItsSocketOnce(t *testing.T) {
	for from := range reachable(lifeState{}) {
		onward := reachable(from, aborted, broke, peerWentAway, resetHarmlessly)
		assert.True(t, onward[lifeState{stageFinished, outputEnded}] || onward[lifeState{stageFinished, outputBroken}], "%v cannot end unaided", from)
		for e, step := range lifeTable[from.stage][from.output] {
			to := step.next
			closes := from.stage < stageClosed && to.stage >= stageClosed
			assert.True(t, to.stage >= from.stage && to.output >= from.output, "event %d moves %v back", e, from)
			assert.Equal(t, closes, step.actions&(doCloseSocket|doResetSocket) != 0, "event %d in %v", e, from)
			assert.True(t, from.output != outputFlowing || to.output == outputFlowing || step.actions&doSeal != 0, "event %d in %v does not seal", e, from)
			assert.True(t, to != from || step.actions == 0, "event %d in %v acts, and so could act twice", e, from)
			assert.True(t, to.live() || to.output != outputFlowing, "%v takes writes though it is closing", to)
		}
	}
}

func TestWhatEachStateAllows(t *testing.T) {
	for from := range reachable(lifeState{}) {
		var life lifecycle
		life.word.Store(from.bits())
		lastWords := from == lifeState{stageExplaining, outputSealed}
		assert.Equal(t, from, life.state())
		assert.Equal(t, from.stage < stageFailing, life.live(), "input in %v", from)
		assert.Equal(t, from.output == outputFlowing || lastWords, life.takesNewWrites(), "new writes in %v", from)
		assert.Equal(t, from.output < outputEnding, life.headOpen(), "accepted writes in %v", from)
		assert.Equal(t, from.stage >= stageClosed, life.closed(), "the socket in %v", from)
	}
}
