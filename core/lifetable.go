package core

// This file is a channel's life as one table, from state and event to the next
// state and the actions to take. It touches no channel; lifecycle.go applies it.

// A stage is how far a channel as a whole has come. It only moves forward.
type stage uint8

const (
	stageOpen       stage = iota
	stageCloseDue         // the peer's FIN or a shutdown will close it, once no hold is left
	stageCloseAsked       // a close is in the pipeline, where a gate or a handler may keep it
	stageFailing          // it has failed, and OnError has yet to hear why
	stageExplaining       // OnError is hearing why, and may write a last message
	stageClosing          // it sends what is left, and discards input
	stageClosed           // the socket is gone, and the handlers have yet to hear
	stageFinished         // the handlers have left
	stages
)

// An outputStage is how far the sending half has come. It only moves forward.
type outputStage uint8

const (
	outputFlowing outputStage = iota
	outputSealed              // new writes are refused, but accepted ones still pass the handlers
	outputEnding              // FIN follows what is in the send queue
	outputEnded               // FIN has been sent, or the socket is gone
	outputBroken              // the peer has closed its end, but its input is still handled
	outputStages
)

type lifeState struct {
	stage  stage
	output outputStage
}

// live reports whether a channel in this state delivers input.
func (s lifeState) live() bool { return s.stage <= stageCloseAsked }

// takesNewWrites reports whether a handler may start a message. The output of a channel
// that has failed is sealed, but OnError may still write to it.
func (s lifeState) takesNewWrites() bool {
	return s.output == outputFlowing || s.stage == stageExplaining && s.output == outputSealed
}

// A lifeEvent is something that may move a channel on.
type lifeEvent uint8

const (
	closeFellDue      lifeEvent = iota // the peer's FIN or a shutdown calls for a close
	holdsEnded                         // nothing is left that a due close waits for
	closeAsked                         // someone has started a close through the pipeline
	closeArrived                       // a close has reached the head, or a panic or unhandled error forces one
	closeWriteArrived                  // a CloseWrite has reached the head
	failed                             // Context.Fail or the input budget ends the channel, and OnError is to hear why
	explanationBegan                   // OnError is about to hear the cause of a failure
	explanationEnded                   // OnError has returned from that
	pipelineEmptied                    // every accepted write has reached the send queue
	holeReached                        // a write behind a lost one has been dropped, so nothing may follow it
	queueEmptied                       // the kernel has taken all the output
	peerSatisfied                      // closing the socket can no longer destroy output
	inputFinished                      // the peer's FIN has passed every handler
	peerWentAway                       // a write has found that the peer has closed or reset
	resetHarmlessly                    // the peer has reset, but its input had ended and it has all the output that matters
	broke                              // an I/O error or a limit ends the channel, and OnError is to hear why
	aborted                            // Channel.Abort or a deadline ends the channel at once
	handlersLeaving                    // the handlers are about to hear OnInactive
	lifeEvents
)

// actions is a set of things to do after a transition. They are done in the order listed here.
type actions uint8

const (
	doSeal        actions = 1 << iota // make Channel.Write fail
	doDropOutput                      // give up what is unsent, and allow the close timeout for the remaining input
	doSendFIN                         // end the socket's output
	doCloseSocket                     // close the socket in good order
	doResetSocket                     // close the socket with a reset
	doTellCause                       // have OnError hear the cause
	doAskPipeline                     // start a close from the tail
)

type transition struct {
	next    lifeState
	actions actions
}

// A lifeRule says what an event does in a range of stages and a range of output stages.
// toStage and toOutput are minimums: a channel that is already further on stays where it
// is, so zero means no change.
type lifeRule struct {
	event    lifeEvent
	stages   [2]stage
	outputs  [2]outputStage
	toStage  stage
	toOutput outputStage
	actions  actions
}

// only returns a range of one value.
func only[T any](value T) [2]T { return [2]T{value, value} }

var (
	whileLive      = [2]stage{stageOpen, stageCloseAsked}
	whileConnected = [2]stage{stageOpen, stageClosing}
	anyOutput      = [2]outputStage{outputFlowing, outputBroken}
	soundOutput    = [2]outputStage{outputFlowing, outputEnded}
)

// breakOff is the actions that end a channel at once, with an error.
const breakOff = doSeal | doResetSocket | doTellCause

// lifeRules is the table. The first rule that fits counts, and an event that no
// rule fits changes nothing.
var lifeRules = []lifeRule{
	{closeFellDue, only(stageOpen), anyOutput, stageCloseDue, 0, 0},
	{holdsEnded, only(stageCloseDue), anyOutput, stageCloseAsked, 0, doAskPipeline},
	{closeAsked, [2]stage{stageOpen, stageCloseDue}, anyOutput, stageCloseAsked, 0, 0},

	{closeArrived, whileLive, soundOutput, stageClosing, outputSealed, doSeal},
	{closeArrived, whileLive, only(outputBroken), stageClosed, 0, breakOff},
	{closeWriteArrived, whileLive, only(outputFlowing), 0, outputSealed, doSeal},

	{failed, whileLive, soundOutput, stageFailing, outputSealed, doSeal | doTellCause},
	{failed, whileLive, only(outputBroken), stageClosed, 0, breakOff},
	{explanationBegan, only(stageFailing), anyOutput, stageExplaining, 0, 0},
	{explanationEnded, only(stageExplaining), anyOutput, stageClosing, 0, 0},

	{pipelineEmptied, whileLive, only(outputSealed), 0, outputEnding, 0},
	{pipelineEmptied, only(stageClosing), only(outputSealed), 0, outputEnding, 0},
	{holeReached, whileConnected, [2]outputStage{outputFlowing, outputSealed}, 0, outputEnding, doSeal},
	{queueEmptied, whileConnected, only(outputEnding), 0, outputEnded, doSendFIN},
	{peerSatisfied, only(stageClosing), [2]outputStage{outputEnding, outputEnded}, stageClosed, outputEnded, doCloseSocket},

	{inputFinished, whileLive, only(outputBroken), stageClosed, 0, breakOff},
	{peerWentAway, whileLive, soundOutput, 0, outputBroken, doSeal | doDropOutput},
	{peerWentAway, whileConnected, anyOutput, stageClosed, outputEnded, breakOff},
	{resetHarmlessly, whileConnected, anyOutput, stageClosed, outputEnded, doSeal | doResetSocket},
	{broke, whileConnected, anyOutput, stageClosed, outputEnded, breakOff},
	{aborted, whileConnected, anyOutput, stageClosed, outputEnded, doSeal | doResetSocket},

	{handlersLeaving, only(stageClosed), anyOutput, stageFinished, 0, 0},
}

// lifeTable is lifeRules written out for every pair of state and event.
var lifeTable = expandRules(lifeRules)

func expandRules(rules []lifeRule) (table [stages][outputStages][lifeEvents]transition) {
	for s := range stages {
		for o := range outputStages {
			for e := range lifeEvents {
				table[s][o][e] = applyRules(rules, lifeState{s, o}, e)
			}
		}
	}
	return table
}

func applyRules(rules []lifeRule, from lifeState, event lifeEvent) transition {
	for _, r := range rules {
		if r.event == event && r.stages[0] <= from.stage && from.stage <= r.stages[1] &&
			r.outputs[0] <= from.output && from.output <= r.outputs[1] {
			return transition{lifeState{max(from.stage, r.toStage), max(from.output, r.toOutput)}, r.actions}
		}
	}
	return transition{next: from}
}
