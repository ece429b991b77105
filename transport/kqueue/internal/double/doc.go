// Package double plays a BSD kernel on Linux, for tests: kqueue(2) over epoll,
// and the errors that only those systems' sockets give.
//
// It is strict. What the five systems do differently, and what it does not
// model, it reports as a violation. What they leave open, such as the order and
// number of events, it varies. TCP itself is still Linux's, but it can have
// macOS's buffer sizes, and take no more at once than a send buffer holds.
package double
