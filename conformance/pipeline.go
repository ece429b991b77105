package conformance

import (
	"net"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gyre/gyre/core"
)

func pipelineRules() []rule {
	return []rule{
		must("Inbound events run from head to tail, and outbound operations from tail to head. A context's calls start at its neighbour, and handlers that do not take an event are passed over.",
			by("Direction", pipelineDirection), by("UserEvents", userEvents)),
		must("Adding a value that handles nothing, or has an event's name with the wrong signature, is an error and adds nothing.",
			by("NotAHandler", notAHandler)),
		must("A pipeline can change at any time, even during an event or from another goroutine. What a replaced handler passes on reaches its successor.",
			by("ChangeDuringEvent", changeDuringEvent), by("AddLater", addLater)),
		must("A handler's panic closes that channel alone, after what it had written. It is logged once, and is the close future's cause.",
			by("Panic", handlerPanic)),
		must("An error that reaches the tail does the same. One that a handler takes leaves the channel open.",
			by("UnhandledError", unhandledError), by("HandledError", handledError)),
		must("A `Context` used off its loop panics with a message that says so.",
			by("ContextOffLoop", contextOffLoop)),
		must("Attributes belong to one channel, and their keys are told apart by identity.",
			by("Attributes", attributes)),
	}
}

// tagger marks what passes it in either direction.
type tagger string

func (t tagger) OnRead(c *core.Context, msg any) {
	c.FireBytes(append(msg.(*core.Buffer).Clone().Bytes(), ">"+t...))
}

func (t tagger) OnWrite(c *core.Context, msg any) error {
	c.Write(msg.(*core.Buffer).String() + "<" + string(t))
	return nil
}

func pipelineDirection(x *trial) {
	bystander := core.OnMessage(func(*core.Context, int) { x.Errorf("expected OnMessage to pass other types on") })
	near, far := x.accept(x.group(), with(tagger("a"), bystander, tagger("b"), echo(), tagger("c")))
	far.say("m")
	far.hear("m>a>b<b<a")
	near.write("w")
	far.hear("w<c<b<a")
}

func userEvents(x *trial) {
	type greeting struct{ text string }
	last := x.newProbe()
	near, _ := x.accept(x.group(), with(echo(), last))
	near.ch.Pipeline().FireEvent(greeting{"hello"})
	near.ch.Pipeline().FireEvent(7)
	last.awaitCount(userEvent, 2)
	require.Equal(x, []any{greeting{"hello"}, 7}, look(last, &last.values))
	require.Equal(x, 2, near.count(userEvent), "events that passed the first handler")
}

// mistaken has OnRead without its message.
type mistaken struct{}

func (mistaken) OnActive(*core.Context) {}
func (mistaken) OnRead(*core.Context)   {}

func notAHandler(x *trial) {
	near, far := x.accept(x.group(), nil)
	pipeline := near.ch.Pipeline()
	require.ErrorContains(x, pipeline.Add(tagger("a"), 42), "int")
	require.ErrorContains(x, pipeline.Add(mistaken{}), "ReadHandler")
	require.Error(x, pipeline.Add(nil))
	near.write("untagged")
	near.ch.Close()
	far.hear("untagged")
	far.expectEOF()
	far.hangUp()
	near.closesCleanly()
	require.ErrorIs(x, pipeline.Add(echo()), net.ErrClosed)
}

func changeDuringEvent(x *trial) {
	successor := x.newProbe()
	_, far := x.accept(x.group(), with(&hooks{read: func(c *core.Context, in *core.Buffer) {
		in.Next(1)
		assert.NoError(x, c.Replace(successor, echo()))
		c.FireRead(in)
	}}))
	far.say("!rest")
	far.hear("rest")
	far.ping()
	require.Equal(x, []event{added, active, read}, successor.story(added, active, read))
}

func addLater(x *trial) {
	near, far := x.accept(x.group(), nil)
	late := x.newProbe()
	near.write("before ")
	require.NoError(x, near.ch.Pipeline().Add(tagger("a"), late))
	near.write("after")
	far.hear("before after<a")
	x.on(near.ch.Loop(), func() { near.ch.Pipeline().Context(late).Remove() })
	far.say("unseen")
	near.hear("unseen")
	require.Equal(x, []event{added, active, removed}, look(late, &late.events))
}

// failsAlone has a handler write and then misbehave, beside a healthy channel.
func (x *trial) failsAlone(misbehave func(c *core.Context)) (cause error) {
	g := x.group()
	near, far := x.accept(g, with(&hooks{read: func(c *core.Context, _ *core.Buffer) {
		c.Write("last words")
		misbehave(c)
	}}))
	_, neighbour := x.dial(g, with(echo()), core.OnLoop(near.ch.Loop()))
	far.say("x")
	far.hear("last words")
	far.expectEOF()
	far.hangUp()
	_, cause = outcome(x, near.ch.Closed(), "the close of the channel whose handler failed")
	neighbour.ping()
	require.Equal(x, 1, near.count(inactive), "inactive events")
	require.Equal(x, 1, x.log.count(errTest.Error()), "log lines about the failure")
	return cause
}

func handlerPanic(x *trial) {
	var recovered *core.PanicError
	require.ErrorAs(x, x.failsAlone(func(*core.Context) { panic(errTest) }), &recovered)
	require.Equal(x, errTest, recovered.Value)
	require.Contains(x, string(recovered.Stack), "handlerPanic")
}

func unhandledError(x *trial) {
	require.ErrorIs(x, x.failsAlone(func(c *core.Context) { c.FireError(errTest) }), errTest)
}

// errorHook is a handler that takes errors.
type errorHook func(c *core.Context, err error)

func (h errorHook) OnError(c *core.Context, err error) { h(c, err) }

func handledError(x *trial) {
	_, far := x.accept(x.group(), with(
		&hooks{read: func(c *core.Context, _ *core.Buffer) { c.FireError(errTest) }},
		errorHook(func(c *core.Context, err error) { c.Write(err.Error()) })))
	for range 2 {
		far.say("x")
		far.hear(errTest.Error())
	}
	require.Zero(x, x.log.count(""), "log lines about an error that was handled")
}

func contextOffLoop(x *trial) {
	contexts := make(chan *core.Context, 1)
	x.accept(x.group(), with(&hooks{active: func(c *core.Context) { contexts <- c }}))
	c := receive(x, contexts, "active")
	defer func() { assert.Contains(x, recover(), "off its event loop", "expected a panic") }()
	c.Write("x")
}

func attributes(x *trial) {
	s := x.serve(x.group(), nil)
	one, _ := s.connect()
	other, _ := s.connect()
	key, namesake := core.NewKey[int]("id"), core.NewKey[int]("id")
	key.Set(one.ch, 7)
	x.on(one.ch.Loop(), func() {
		value, ok := key.Get(one.ch)
		assert.True(x, ok && value == 7, "expected the value that was set")
	})
	_, onOtherChannel := key.Get(other.ch)
	_, underOtherKey := namesake.Get(one.ch)
	require.False(x, onOtherChannel || underOtherKey, "expected the value under one key of one channel")
}
