package load

// This file is where protocols join the load. Each is a file of this package
// whose init function adds it to protocols.

// A dialogue is one connection's side of a protocol of requests and replies.
type dialogue interface {
	// ask returns the request with the given serial number, which must stay
	// unchanged until its reply is complete. The first request is made while the
	// connection opens and is not counted, so it may be a handshake.
	ask(serial uint64) []byte
	// hear checks the next bytes of the reply, and reports whether it is complete.
	hear(p []byte) (complete bool, err error)
}

// A protocol sets one of its two fields. The seed differs for each thread of the load.
type protocol struct {
	// dialogues returns what makes the dialogue of each new stream connection.
	dialogues func(cfg Config, seed uint64) func() dialogue
	// engine is for a load that the stream engines cannot carry.
	engine func(cfg Config, seed uint64) engine
}

// protocols holds the values of [Config.Protocol].
var protocols = map[string]protocol{"": {dialogues: echoDialogues}}

// An echoDialogue expects each request back.
type echoDialogue struct {
	script *script
	owed   []byte
}

func echoDialogues(cfg Config, seed uint64) func() dialogue {
	s := newScript(cfg.Size, cfg.Line, seed)
	return func() dialogue { return &echoDialogue{script: s} }
}

func (d *echoDialogue) ask(serial uint64) []byte {
	d.owed = d.script.request(serial)
	return d.owed
}

func (d *echoDialogue) hear(p []byte) (complete bool, err error) {
	if err := verify(p, d.owed); err != nil {
		return false, err
	}
	d.owed = d.owed[len(p):]
	return len(d.owed) == 0, nil
}
