package core

// The second and later small writes of a batch are the commonest that there
// are, and have nothing left to decide. Here they skip the general path.

// quickRoom returns how many bytes this handler can add to the last chunk of the
// queue without changing anything else about the channel.
func (c *Context) quickRoom() int {
	ch := c.ch
	last := ch.out.last
	if last == nil || !ch.service.writes || ch.output.stage != outputOpen || ch.config.datagrams {
		return 0
	}
	backlog := ch.backlog.Load() + ch.unposted
	if backlog < 0 || ch.depth == 0 && ch.queuedOps.Load() > 0 {
		return 0
	}
	return int(min(int64(cap(last.data)-len(last.data)), ch.config.calmBacklog-backlog))
}

func (ch *Channel) appendQuickly(p []byte) {
	last := ch.out.last
	last.data = append(last.data, p...)
	ch.out.written += int64(len(p))
	ch.unposted += int64(len(p))
}

// writeQuickly reports whether it has dealt with p.
func (c *Context) writeQuickly(p []byte) bool {
	ch := c.ch
	if len(p) >= c.quickRoom() {
		return false
	}
	switch next := ch.pipeline.nextOutbound(c, onWrite); {
	case next == nil:
		ch.appendQuickly(p)
	case next.gated || ch.sending() != nil:
		return false
	default:
		next.handleWrite(payload{bytes: p})
	}
	return true
}

func (c *Context) writeParts(parts [][]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size < c.quickRoom() && c.ch.pipeline.nextOutbound(c, onWrite) == nil {
		for _, part := range parts {
			c.ch.appendQuickly(part)
		}
		return
	}
	s := &c.ch.loop.scratch
	var whole *chunk
	if size <= maxChunkSize {
		whole = s.newChunk(size)
	} else {
		whole = newChunk(size)
	}
	for _, part := range parts {
		whole.data = append(whole.data, part...)
	}
	c.write(payload{bytes: whole.data})
	s.freeChunk(whole)
}
