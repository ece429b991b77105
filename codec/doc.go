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
//   - A decoder that leaves the pipeline hands its unread bytes on, paused or
//     not: at once, or if a frame is being delivered, when that callback
//     returns. To switch protocols, use [core.Context.Replace]. Of stacked
//     decoders, remove the one nearest the socket first.
//
// A decoder joins one pipeline, once, so make it in the initializer. Channels
// can share an encoder. A message that an encoder refuses fails alone if it has
// a future, from Send. After a Write the error goes to OnError, and closes the
// channel unless a handler takes it.
//
// Any goroutine may call the constructors. Given a bad argument they return an
// error in the handler's place, with which [core.Pipeline.Add] then fails.
package codec
