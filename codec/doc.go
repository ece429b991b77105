// Package codec cuts a stream into frames, and frames what is written.
//
// A decoder gives each frame to the next handler as a [*core.Buffer], which is
// lent until the callback returns. An encoder makes one frame of each []byte,
// string or Buffer that is written through it. Messages of other types pass
// both by. For a protocol that none of them fits, see [Decoder].
//
// Every decoder keeps these promises:
//
//   - The frames are the same however the input is split into reads. Those that
//     lie within one read are delivered in place, and between frames a decoder
//     holds no buffer.
//   - A frame past the maximum is refused with [ErrFrameTooLong] as soon as that
//     can be known, and is not buffered.
//   - Errors go to OnError, behind the frames that came before them. One that no
//     handler takes closes the channel.
//   - Nothing is emitted while the channel is paused, and EOF waits behind the
//     frames.
//   - What a decoder holds counts against [core.WithInputBudget].
//   - A decoder that leaves the pipeline hands on its unread bytes and its EOF,
//     and bytes that it skipped stay skipped. The next handlers get them as they
//     would a later read: after the running callback has returned, and not during
//     a pause. So it does not matter whether the next handler is added by
//     [core.Context.Replace], before the removal, or after it. But a handler that
//     is added in front of a decoder does not see the bytes that it already holds.
//
// A decoder joins one pipeline, once, so make it in the initializer. Channels
// can share an encoder, and a [core.Shared] is framed once for all of them.
//
// If an encoder refuses a message from Send, only that message's future fails.
// If it refuses one from Write, the error goes to OnError, and closes the channel
// unless a handler takes it.
//
// Any goroutine may call the constructors. Given a bad argument they return an
// error in the handler's place, with which [core.Pipeline.Add] then fails.
package codec
