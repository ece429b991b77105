// Package served is the inside of a server process that is being measured: the
// calls that it answers, whichever library it is written on.
package served

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/child"
)

// A Program is what a server does with its connections.
type Program string

// The programs. Those that do not say otherwise send back what they receive.
const (
	Echo         Program = "echo"
	Lines        Program = "lines"         // finds each line, and answers it on its own
	EncodedLines Program = "encoded-lines" // the same, through an encoder where the library has them
	UDP          Program = "udp"           // one datagram at a time
	TLS          Program = "tls"           // under TLS, with the certificate in the Spec
	Block        Program = "block"         // blocks for BlockTime first, in the handler
	Offload      Program = "offload"       // blocks for BlockTime first, on another goroutine
	Panic        Program = "panic"         // panics on input that starts with PanicByte
	Dump         Program = "dump"          // answers input with DumpBytes, then closes
	Spill        Program = "spill"         // answers input with DumpBytes, and stays open
)

// What the programs do.
const (
	BlockTime = time.Millisecond
	Workers   = 128 // how many of Offload's handlers may block at once
	PanicByte = 0
	DumpSize  = 16 << 20
)

// DumpBytes returns what [Dump] and [Spill] send.
func DumpBytes() []byte {
	p := make([]byte, DumpSize)
	for i := range p {
		p[i] = byte(i % 251)
	}
	return p
}

// PanicIfAsked is the fault in a [Panic] program's handler.
func PanicIfAsked(input []byte) {
	if len(input) > 0 && input[0] == PanicByte {
		panic("asked to panic")
	}
}

// Spec tells a server what to be.
type Spec struct {
	Program   Program
	Addr      string // where to listen
	Loops     int
	Transport string // for a server that has several
	Backend   string // where a proxy passes its connections or requests
	Cert, Key []byte // PEM
}

// Unsupported is the error of a server that lacks the program.
func (s Spec) Unsupported() error {
	return fmt.Errorf("program %q: %w", s.Program, errors.ErrUnsupported)
}

// Stats is what a server knows of itself.
type Stats struct {
	Loops      int
	Goroutines int
	Threads    int
	Live       uint64 // bytes of heap objects and stacks
}

// The calls that every server answers.
const (
	// Listen starts the server and returns its address.
	Listen child.Op[Spec, string] = "listen"
	// Inspect returns the Stats, after collecting the garbage if its argument is true.
	Inspect child.Op[bool, Stats] = "inspect"
	// Profile starts a CPU profile in the named file, or ends it if the name is empty.
	Profile child.Op[string, child.None] = "profile"
	// Work replaces the server's background work. It returns how many steps a second
	// the busy goroutines of the work that it ended had made.
	Work child.Op[Background, float64] = "work"
	// Stop stops the server in its library's graceful way.
	Stop child.Op[child.None, child.None] = "stop"
)

// A Server is one that is listening.
type Server struct {
	Addr  string
	Loops func() int // nil if it has none to count
	Stop  func() error
}

// Main answers the parent's calls with the server that listen starts. It never returns.
func Main(listen func(Spec) (Server, error), more ...child.Handler) {
	var server Server
	var profile *os.File
	child.Serve(append(more,
		Listen.Handle(func(spec Spec) (addr string, err error) {
			server, err = listen(spec)
			return server.Addr, err
		}),
		Inspect.Handle(func(collect bool) (Stats, error) { return inspect(server, collect), nil }),
		Work.Handle(new(background).change),
		Stop.Handle(func(none child.None) (child.None, error) { return none, server.Stop() }),
		Profile.Handle(func(path string) (none child.None, err error) {
			if path == "" {
				pprof.StopCPUProfile()
				return none, profile.Close()
			}
			if profile, err = os.Create(path); err != nil {
				return none, err
			}
			return none, pprof.StartCPUProfile(profile)
		}),
	)...)
}

func inspect(server Server, collect bool) Stats {
	if collect {
		runtime.GC() // a sync.Pool takes two collections to empty
		debug.FreeOSMemory()
	}
	samples := []metrics.Sample{
		{Name: "/sched/threads/total:threads"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	stats := Stats{
		Goroutines: runtime.NumGoroutine(),
		Threads:    int(samples[0].Value.Uint64()),
		Live:       samples[1].Value.Uint64() + samples[2].Value.Uint64(),
	}
	if server.Loops != nil {
		stats.Loops = server.Loops()
	}
	return stats
}
