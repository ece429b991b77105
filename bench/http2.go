//go:build linux

package main

// This file owns the HTTP/2 rows: servers under h2load, their idle connections, and clients.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/load"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

func init() {
	servers, weighed, clients := []string{"web", "h2o", "nethttp", "nginx"}, []string{"gyre", "h2o", "nethttp", "nginx"}, []string{"gyre", "nethttp"}
	addRows(
		row{"h2", "HTTP/2, 64 connections of 16 streams", servers, h2load{conns: 64, streams: 16, target: 0.8}.measure},
		row{"h2-tls", "The same under TLS", servers, h2load{conns: 64, streams: 16, secure: true, target: 0.8}.measure},
		row{"h2-single", "HTTP/2, 256 connections of one stream", servers, h2load{conns: 256, streams: 1, target: 0.95}.measure},
		row{"h2-large", "HTTP/2, 8 connections of 2 streams, answers of 1 MiB", servers, h2load{conns: 8, streams: 2, big: true, target: 1}.measure},
		row{"h2-handler", "HTTP/2, an http.Handler, 64 connections of 16 streams", []string{"web", "nethttp"},
			h2load{program: served.HTTPHandler, conns: 64, streams: 16, target: 5}.measure},
		row{"h2-client", "An HTTP/2 client, 64 requests in flight; Gyre's by DoAsync", clients, fetching{}.measure},
		row{"h2-client-blocking", "The same, with a goroutine for each", clients, fetching{blocking: true}.measure},
		row{"h2-idle", "5,000 idle HTTP/2 connections", weighed, idle{program: served.HTTP, protocol: load.HTTP2, conns: 5000, most: 3000}.measure},
		row{"h2-idle-tls", "2,000 of them under TLS", weighed, idle{program: served.HTTP, protocol: load.HTTP2, secure: true, conns: 2000, most: 13_000}.measure},
	)
}

// h2load is a row that has nghttp2's h2load make the requests.
type h2load struct {
	program        served.Program // HTTP if empty
	conns, streams int
	secure, big    bool
	target         float64
}

const (
	// h2load connects anew in each turn. What that costs the server falls in the warm-up, which does not count.
	h2loadWarmUp = 120 * time.Millisecond
	// h2loadTurn is the shortest turn. It makes small the error of reading the server's clock while it runs.
	h2loadTurn = 250 * time.Millisecond
)

var (
	h2loadStarted = regexp.MustCompile(`Main benchmark duration is started`)
	h2loadOver    = regexp.MustCompile(`Main benchmark duration is over`)
	h2loadSummary = regexp.MustCompile(`(?s)Application protocol: h2.* (\d+) succeeded, 0 failed, 0 errored.* 0 3xx, 0 4xx, 0 5xx.*\((\d+)\) data`)
)

func (w h2load) measure(ctx context.Context, t *trial) error {
	spec, err := specOf(cmp.Or(w.program, served.HTTP), w.secure)
	if err != nil {
		return err
	}
	rigs, err := t.startAll(ctx, t.servers, spec, rig.Split(1), load.Config{})
	if err != nil {
		return err
	}
	defer rigs.close()
	t.lengthenTurns(h2loadTurn, 11)
	samples, err := t.play(ctx, rigs, func(ctx context.Context, r *rig.Rig) (rig.Sample, error) { return w.turn(ctx, r, t.turn) })
	if err == nil {
		_, err = t.report(rigs, samples, w.target, false)
	}
	return err
}

// errLate means that a turn was over before h2load had connected, which it does not recover from.
var errLate = errors.New("h2load did not connect in time")

// turn lengthens the warm-up until h2load connects within it, as a busy machine needs.
func (w h2load) turn(ctx context.Context, r *rig.Rig, length time.Duration) (rig.Sample, error) {
	warmUp := h2loadWarmUp
	if w.secure {
		warmUp *= 2
	}
	for ; ; warmUp *= 4 {
		sample, err := w.run(ctx, r, warmUp, length)
		if !errors.Is(err, errLate) || warmUp > patience {
			return sample, err
		}
	}
}

func (w h2load) run(ctx context.Context, r *rig.Rig, warmUp, length time.Duration) (rig.Sample, error) {
	scheme, path, size := "http", "/", len(hello.Body)
	if w.secure {
		scheme = "https"
	}
	if w.big {
		path, size = "/big", served.BigBody
	}
	tool, err := child.Start(child.Command{Path: "h2load", CPUs: rig.Split(1).Load, Args: []string{
		"-c", strconv.Itoa(w.conns), "-m", strconv.Itoa(w.streams), "-D", fmt.Sprint(length.Milliseconds(), "ms"),
		"--warm-up-time", warmUp.String(), scheme + "://" + r.Addr.String() + path,
	}})
	if err != nil {
		return rig.Sample{}, err
	}
	defer tool.Kill()
	var cpu [2]time.Duration
	for i, mark := range []*regexp.Regexp{h2loadStarted, h2loadOver} {
		if _, err := tool.Await(ctx, mark); err != nil {
			return rig.Sample{}, err
		}
		if cpu[i], err = r.Server.CPU(); err != nil {
			return rig.Sample{}, err
		}
	}
	output, err := outputOf(ctx, tool, patience)
	if err != nil {
		return rig.Sample{}, cmp.Or(ctx.Err(), errLate)
	}
	requests, data := int64(-1), int64(0)
	if match := h2loadSummary.FindStringSubmatch(output); match != nil {
		_, _ = fmt.Sscan(match[1]+" "+match[2], &requests, &data) // They are digits.
	}
	switch {
	case requests == 0:
		return rig.Sample{}, errLate
	// An answer that began in the warm-up has not all its bytes counted.
	case requests < 0 || data < (requests-int64(w.conns*w.streams))*int64(size):
		return rig.Sample{}, fmt.Errorf("%w: h2load printed %q", load.ErrWrongReply, output)
	}
	return rig.Sample{Result: load.Result{Requests: requests, Elapsed: length}, CPU: cpu[1] - cpu[0]}, nil
}

// fetching is a row that compares requests per second of a client's CPU. Their server is h2o, on the other core.
type fetching struct{ blocking bool }

func (w fetching) measure(ctx context.Context, t *trial) error {
	place, spec := rig.Split(1), served.Spec{Program: served.HTTP}
	origin, err := t.start(ctx, "h2o", spec, rig.Placement{Cores: place.Cores, Server: place.Load})
	if err != nil {
		return err
	}
	defer origin.Close()
	clients, err := t.startAll(ctx, t.servers, spec, place, load.Config{})
	if err != nil {
		return err
	}
	defer clients.close()
	fetches := hello.Fetches{Addr: origin.Addr.String(), InFlight: 64, Length: t.turn, Blocking: w.blocking}
	samples, err := t.play(ctx, clients, func(ctx context.Context, client *rig.Rig) (rig.Sample, error) {
		start := time.Now()
		before, errBefore := client.Server.CPU()
		requests, err := hello.Fetch.Call(ctx, client.Server, fetches)
		after, errAfter := client.Server.CPU()
		return rig.Sample{Result: load.Result{Requests: requests, Elapsed: time.Since(start)}, CPU: after - before}, cmp.Or(err, errBefore, errAfter)
	})
	if err == nil {
		_, err = t.report(clients, samples, 3, false)
	}
	return err
}
