//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

const (
	memoryBound     = 32 << 20
	descriptorLimit = 64
	// settle is time enough for a server to do all that it will with what it has.
	settle = 300 * time.Millisecond
	// patience is how long a silent server is waited for.
	patience = 5 * time.Second
)

func neverRead(ctx context.Context, p *patient) (outcome, error) {
	conn, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(conn)
	var sent int64
	var peak uint64
	for chunk := served.DumpBytes(); sent < 512<<20; {
		n, err := sendUntilStuck(conn, chunk)
		sent += int64(n)
		resident, _ := p.Server.Resident()
		if peak = max(peak, resident); err != nil {
			return outcome{false, fmt.Sprintf("drops the peer after %s", mebibytes(sent))}, nil
		}
		if n < len(chunk) {
			break
		}
	}
	return outcome{peak < memoryBound, "holds " + mebibytes(peak)}, nil
}

func halfClose(ctx context.Context, p *patient) (outcome, error) {
	conn, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(conn)
	data := served.DumpBytes()[:8<<20]
	go func() { // a failure shows in what arrives
		_, _ = conn.Write(data)
		_ = conn.CloseWrite()
	}()
	return arrival(conn, data, len(data)), nil
}

func closeAfterWrite(ctx context.Context, p *patient) (outcome, error) {
	conn, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(conn)
	if _, err := conn.Write([]byte("?")); err != nil {
		return outcome{}, err
	}
	return arrival(conn, served.DumpBytes(), served.DumpSize), nil
}

func stopWithOutput(ctx context.Context, p *patient) (outcome, error) {
	conn, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(conn)
	if _, err := conn.Write([]byte("?")); err != nil {
		return outcome{}, err
	}
	// The first byte shows that the handler has written.
	if _, err := receive(conn, served.DumpBytes()[:1], 0, false); err != nil {
		return outcome{}, err
	}
	go p.stop(ctx)
	return arrival(conn, served.DumpBytes()[1:], served.DumpSize-1), nil
}

// stopWithEchoes holds a server to echoing what it had read when it was told to stop.
func stopWithEchoes(ctx context.Context, p *patient) (outcome, error) {
	conn, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(conn)
	data := served.DumpBytes()
	sent, err := sendUntilStuck(conn, data)
	if err != nil {
		return outcome{}, err
	}
	time.Sleep(settle)
	unread, err := inTransit(conn)
	if err != nil {
		return outcome{}, err
	}
	go p.stop(ctx)
	return arrival(conn, data, sent-unread), nil
}

// inTransit returns how much of what was written to conn the kernel still holds, at either end.
func inTransit(conn *net.TCPConn) (int, error) {
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return 0, err
	}
	ours, theirs := hexPort(conn.LocalAddr().(*net.TCPAddr).AddrPort()), hexPort(conn.RemoteAddr().(*net.TCPAddr).AddrPort())
	const established = 1
	unsent, unread := -1, -1
	for line := range strings.Lines(string(table)) {
		var slot, local, remote string
		var state, sending, receiving int
		if _, err := fmt.Sscanf(line, "%s %s %s %x %x:%x", &slot, &local, &remote, &state, &sending, &receiving); err != nil || state != established {
			continue
		}
		if strings.HasSuffix(local, ours) && strings.HasSuffix(remote, theirs) {
			unsent = sending
		} else if strings.HasSuffix(local, theirs) && strings.HasSuffix(remote, ours) {
			unread = receiving
		}
	}
	if unsent < 0 || unread < 0 {
		return 0, errors.New("the connection is not in /proc/net/tcp")
	}
	return unsent + unread, nil
}

// arrival reads conn late and slowly to its end, and expects at least owed bytes of want.
func arrival(conn net.Conn, want []byte, owed int) outcome {
	time.Sleep(settle)
	n, err := receive(conn, want, time.Millisecond, true)
	text := fmt.Sprintf("%s of %s arrive", mebibytes(int64(n)), mebibytes(int64(owed)))
	switch {
	case errors.Is(err, errCorrupt):
		return outcome{false, "a wrong byte after " + mebibytes(int64(n))}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return outcome{false, text + ", then no close"}
	case n >= owed:
		return outcome{true, fmt.Sprintf("all %s arrive", mebibytes(int64(owed)))}
	case n > owed-100<<10:
		text = fmt.Sprintf("the last %s B are lost", count(owed-n))
	}
	if errors.Is(err, io.EOF) {
		return outcome{false, text + ", no error"}
	}
	return outcome{false, text + ", then a reset"}
}

func exhaustDescriptors(ctx context.Context, p *patient) (outcome, error) {
	var conns []*net.TCPConn
	defer func() {
		for _, conn := range conns {
			reset(conn)
		}
	}()
	for range descriptorLimit + 16 {
		conn, err := dial(ctx, p.Addr)
		if err != nil {
			return outcome{false, "stops serving"}, nil
		}
		conns = append(conns, conn)
	}
	time.Sleep(settle)
	_, before := p.Server.Output()
	cores, err := coresUsed(ctx, p.Rig, time.Second)
	if err != nil || ping(conns[0]) != nil {
		return outcome{false, "stops serving"}, nil
	}
	_, after := p.Server.Output()
	// Each that is answered and closed makes room for one that waits.
	dropped := 0
	for _, conn := range conns {
		if err := ping(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			return outcome{false, "never accepts again"}, nil
		} else if err != nil {
			dropped++
		}
		_ = conn.Close()
	}
	var harms []string
	if dropped > 0 {
		harms = append(harms, fmt.Sprintf("drops %d of %d connections", dropped, len(conns)))
	}
	if cores > 0.1 {
		harms = append(harms, fmt.Sprintf("spins on %.0f%% of a core", 100*cores))
	}
	if after-before > 4<<10 {
		harms = append(harms, fmt.Sprintf("logs %s KiB a second", count((after-before)>>10)))
	}
	if harms != nil {
		return outcome{false, strings.Join(harms, ", ")}, nil
	}
	return outcome{true, "recovers"}, nil
}

func panicInHandler(ctx context.Context, p *patient) (outcome, error) {
	bystander, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(bystander)
	culprit, err := dial(ctx, p.Addr)
	if err != nil {
		return outcome{}, err
	}
	defer reset(culprit)
	if err := ping(bystander); err != nil {
		return outcome{}, err
	}
	if _, err := culprit.Write([]byte{served.PanicByte}); err != nil {
		return outcome{}, err
	}
	_, ending := receive(culprit, nil, 0, true)
	time.Sleep(settle)
	switch {
	case !p.alive():
		return outcome{false, "the process dies"}, nil
	case ping(bystander) != nil:
		return outcome{false, "other connections fail"}, nil
	case errors.Is(ending, os.ErrDeadlineExceeded):
		return outcome{false, "survives, but that connection hangs"}, nil
	}
	return outcome{true, "closes that connection"}, nil
}
