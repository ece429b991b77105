// Package combined holds only tests. They run one service that uses HTTP, WebSocket,
// broadcast, tunnels and rate limits together, on each transport, both in plaintext and
// behind the PROXY handler and TLS.
package combined
