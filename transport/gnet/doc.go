// Package gnet is the transport on the event loops of gnet v2.10.0
// (github.com/panjf2000/gnet/v2), for Linux, macOS and the BSDs. It lacks
// select strategies and rebuilding, since gnet owns the poller. It refuses to
// be built with gnet's tag poll_opt, under which gnet can crash.
//
// # What gnet does
//
// Each loop is one gnet event loop, whose goroutine runs every handler, task
// and timer. gnet polls and reads the TCP and Unix streams, whether accepted,
// dialled or adopted.
//
// # What the adapter does
//
// gnet cannot stop reading, outlive the peer's FIN, say when its output has
// gone, or add a listener once it runs. So the adapter keeps each socket, lends
// gnet a duplicate, and does these things itself:
//
//   - It listens, accepts, dials, writes, and sends FIN and resets.
//   - It takes a paused stream back, and lends it again on resume. That waits
//     until input arrives during the pause, so up to 64 KiB is read and held
//     for the resume.
//   - It reads for a stream that gnet cannot take for want of descriptors,
//     and offers it again when input arrives a second or more later.
//   - It sends and receives all datagrams, which never pass through gnet: gnet
//     would share the port with others and could not pause.
//
// For this a second goroutine per loop sleeps in poll(2) on the listeners, the
// datagram sockets and the streams whose output is blocked. It only wakes the
// loop, which also polls a few such sockets itself when it is awake with no I/O.
//
// # Costs
//
// A stream takes two descriptors. Lending one takes some twenty system calls,
// and each poll(2) takes time in proportion to the sockets in it, so short
// connections, datagrams and thousands of slow readers are all served faster by
// the default transport.
//
// Importing gnet starts the two goroutines of its worker pool for the life of
// the process, and closes the default pool of the ants library. The adapter
// uses neither pool. gnet's process-wide logger is silenced while a loop
// starts, and then put back.
//
// runtime.Goexit on a loop, as from a test's FailNow, ends gnet's part in that
// loop, and the adapter serves its channels alone. A stream that was being lent
// at that instant leaves a goroutine and two descriptors behind.
package gnet
