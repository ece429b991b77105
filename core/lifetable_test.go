package core

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// specified is the life of a channel once more, said as questions and not as rows.
func specified(from lifeState, event lifeEvent) transition {
	to := func(s stage, o outputStage, do actions) transition {
		return transition{lifeState{s, max(o, from.output)}, do}
	}
	unchanged, brokenOff := to(from.stage, 0, 0), to(stageClosed, outputEnded, doSeal|doResetSocket|doTellCause)
	when := func(condition bool, then transition) transition {
		if condition {
			return then
		}
		return unchanged
	}
	live, connected, broken := from.stage < stageFailing, from.stage < stageClosed, from.output == outputBroken
	switch {
	case live && broken && (event == closeArrived || event == failed || event == inputFinished):
		return brokenOff // The stream cannot be whole, so it does not end as if it were.
	case event == closeFellDue:
		return when(from.stage == stageOpen, to(stageCloseDue, 0, 0))
	case event == holdsEnded:
		return when(from.stage == stageCloseDue, to(stageCloseAsked, 0, doAskPipeline))
	case event == closeAsked:
		return when(live, to(stageCloseAsked, 0, 0))
	case event == closeArrived:
		return when(live, to(stageClosing, outputSealed, doSeal))
	case event == closeWriteArrived:
		return when(live && from.output == outputFlowing, to(from.stage, outputSealed, doSeal))
	case event == failed:
		return when(live, to(stageFailing, outputSealed, doSeal|doTellCause))
	case event == explanationBegan:
		return when(from.stage == stageFailing, to(stageExplaining, 0, 0))
	case event == explanationEnded:
		return when(from.stage == stageExplaining, to(stageClosing, 0, 0))
	case event == pipelineEmptied:
		return when((live || from.stage == stageClosing) && from.output == outputSealed, to(from.stage, outputEnding, 0))
	case event == queueEmptied:
		return when(connected && from.output == outputEnding, to(from.stage, outputEnded, doSendFIN))
	case event == peerSatisfied:
		sent := from.output == outputEnding || from.output == outputEnded
		return when(from.stage == stageClosing && sent, to(stageClosed, outputEnded, doCloseSocket))
	case event == peerWentAway && live && !broken:
		return to(from.stage, outputBroken, doSeal|doDropOutput)
	case event == peerWentAway || event == broke:
		return when(connected, brokenOff)
	case event == aborted || event == resetHarmlessly:
		return when(connected, to(stageClosed, outputEnded, doSeal|doResetSocket))
	case event == handlersLeaving:
		return when(from.stage == stageClosed, to(stageFinished, 0, 0))
	}
	return unchanged
}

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
