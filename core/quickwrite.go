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

// extend adds size bytes of quickRoom to the output, for the caller to fill.
func (ch *Channel) extend(size int) []byte {
	last := ch.out.last
	used := len(last.data)
	last.data = last.data[:used+size]
	ch.out.written += int64(size)
	ch.unposted += int64(size)
	return last.data[used:]
}

// writeQuickly reports whether it has dealt with p.
func (c *Context) writeQuickly(p []byte) bool {
	ch := c.ch
	if len(p) >= c.quickRoom() {
		return false
	}
	switch next := ch.pipeline.nextOutbound(c, onWrite); {
	case next == nil:
		copy(ch.extend(len(p)), p)
	case next.gated || ch.sending() != nil || ch.loop.scratch.scribbles:
		return false
	default:
		b := ch.loop.scratch.lend(p)
		next.callWrite(b)
		ch.loop.scratch.takeBack(b)
	}
	return true
}

func (c *Context) writeParts(parts [][]byte) {
	size := 0
	for i := range parts {
		size += len(parts[i])
	}
	if size >= c.quickRoom() || c.ch.pipeline.nextOutbound(c, onWrite) != nil {
		c.writeJoined(parts, size)
		return
	}
	room := c.ch.extend(size)
	for i := range parts {
		if len(parts[i]) == 1 { // a delimiter, for which a call would cost more than the copy
			room[0], room = parts[i][0], room[1:]
		} else {
			room = room[copy(room, parts[i]):]
		}
	}
}

func (c *Context) writeJoined(parts [][]byte, size int) {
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
