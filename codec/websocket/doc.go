// Package websocket speaks WebSocket (RFC 6455) and permessage-deflate
// (RFC 7692) on the event loops. A connection is a [core.Channel] with no
// goroutine: [Server.Upgrade] makes one of an HTTP request, and [Dial] of a URL.
// [ServerCodec] and [ClientCodec] are the handler that those add.
//
// # Reading
//
// Later handlers get each message as a [*Message], or under [WithStreaming] as
// [*Piece] values. Both are lent until the callback returns. Text has been
// checked, and pings are answered. None is passed on while the channel is paused.
//
// # Writing
//
// Write a [*Message], a [*Piece] or a [Ping], from any goroutine, with the
// channel's Write, Send or WriteContext, or to a [core.ChannelSet]. Plain bytes
// go out as a binary message, and so does a string: for text, use [Text].
//
// # Closing
//
// [core.Channel.Close], this package's [Close] and a shutdown all send what was
// written and then a Close frame. They drop further messages, and wait for the
// peer's Close frame. CloseWrite does the same, but passes on the messages that
// still arrive.
//
// The peer's Close frame is the channel's EOF, and [PeerStatus] tells what it said.
// It is answered once the channel has no hold, so work in progress can still reply.
// A stream that ends between messages without one is an EOF too. One that ends
// inside a message fails with an error that matches [io.ErrUnexpectedEOF].
//
// A channel that fails tells the peer why: the errors of this package name their
// codes, a timeout sends [CodePolicyViolation], [core.ErrOverInputBudget]
// [CodeTryAgainLater], and a panic or another error [CodeInternalError].
package websocket
