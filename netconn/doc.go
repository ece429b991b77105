// Package netconn puts [net.Listener] and [net.Conn] on channels, so that code
// written for package net, such as net/http, runs on any transport and behind
// any handlers.
//
// Memory is bounded both ways. A connection pauses its channel once 128 KiB are
// unread, a write waits while the channel is over its watermarks, and a listener
// stops accepting once 64 connections wait for Accept. An idle connection holds
// no buffer. Unread bytes count towards [core.WithInputBudget]; a connection that
// is closed for that budget drops them, and Read fails with [core.ErrOverInputBudget].
//
// It differs from package net in these ways:
//
//   - A write returns when the channel has taken the bytes, which may be before
//     the kernel has. [Conn.Close] waits for the kernel, and reports a loss.
//   - [core.Group.Shutdown] closes listeners, and then waits for each connection
//     to be closed by its owner, so that work in flight is finished. When its
//     context ends it aborts the rest.
//   - Read, Write and Accept are for goroutines. On one of the group's loops
//     they fail with [core.ErrOnLoop] rather than wait.
//   - A connection is not a *net.TCPConn, so code that asks for one to tune it
//     finds none. Use the channel's options, or [core.Channel.SyscallConn].
//   - Behind handler.TLS it is not a *tls.Conn, so net/http has no Request.TLS
//     and no HTTP/2. With tls.NewListener around the listener it has both.
package netconn
