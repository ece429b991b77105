// Package epoll is the transport on Linux's epoll, and the default there. It
// lacks no capability.
package epoll
