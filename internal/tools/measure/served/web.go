package served

// This file names the programs that serve what examples/push does: /ws echoes
// each WebSocket message, and /room sends it to every member.

// The second accepts permessage-deflate.
const (
	WebSocket        Program = "websocket"
	WebSocketDeflate Program = "websocket-deflate"
)
