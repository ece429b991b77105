package core

// Leftovers names what a channel and its loop keep, or have yet to do, beyond the least.
func Leftovers(ch *Channel) (names []string) {
	for name, left := range map[string]bool{
		"outbound state": ch.out.rare != nil,
		"an inbox":       ch.in.rare != nil && ch.in.rare.inbox.letters != nil,
		"a mailbox":      ch.mail.box.Load() != nil,
		"settling":       !atRest(ch),
		"a service":      ch.loop.due.len() > 0,
		"two services":   ch.loop.due.len() > 1,
	} {
		if left {
			names = append(names, name)
		}
	}
	return names
}
