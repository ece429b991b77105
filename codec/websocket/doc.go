// Package websocket speaks WebSocket (RFC 6455) and permessage-deflate
// (RFC 7692) on the event loops. A connection is a [core.Channel] with no
// goroutine: [Server.Upgrade] makes one of a request of HTTP/1.1 or HTTP/2, and
// [Dial] of a URL. Both add a codec to the channel's pipeline. For a handshake that
// was made elsewhere, add [ServerCodec] or [ClientCodec] yourself.
//
// # Reading
//
// The handlers after the codec get each message as a [*Message], or under
// [WithStreaming] as [*Piece] values. Both are lent: they are valid only until the
// callback returns. The codec checks that text is UTF-8, and answers pings. It
// passes on nothing while the channel is paused.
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
// The codec answers it once no [core.Channel.Hold] is left, so work in progress can
// still reply. A stream that ends between messages without a Close frame is an EOF
// too. If it ends inside a message, the error matches [io.ErrUnexpectedEOF].
//
// A channel that fails tells the peer why. Each error of this package names its code.
// Any other timeout sends [CodePolicyViolation], and [core.ErrOverInputBudget] sends
// [CodeTryAgainLater]. A panic or any other error sends [CodeInternalError].
package websocket
