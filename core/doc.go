// Package core is Gyre's model: event loops, channels pinned to them, and the
// pipelines of handlers that serve those channels.
//
// A [Group] owns [EventLoop] values. [Group.Listen] and [Group.Dial] make a
// [Channel] for each connection, and a channel stays on one loop for life, so
// its handlers need no locks. Each channel has a [Pipeline] of [Handler]
// values, which talk to their neighbours through a [Context].
//
// Four rules cover most programs:
//
//   - Inbound bytes are lent until the callback returns. Keeping them takes a
//     copy; writing them does not.
//   - Writes go out when the read batch or the run of tasks ends. There is no
//     flush to forget.
//   - Closing sends what was written first.
//   - A handler must not block its loop. Calls that wait fail with [ErrOnLoop]
//     on the loops of their own group; on another group's loop they do wait.
//
// The package knows no kernel. Bytes are moved by a [Transport]; only those
// who write one need [Driver], [Endpoint], [Link] and [Loop].
package core
