// Command bench measures Gyre beside other libraries, packaged servers and bare
// epoll loops, on Linux and on loopback only, and prints Markdown.
//
//	go run ./bench publish -update          the manual's tables, as tables.tmpl defines them
//	go run ./bench                          every row, each against its target
//	go run ./bench -rows echo,churn         some rows; -h lists them
//	go run ./bench -rows echo -servers gyre,gnet -cpuprofile cpu.prof
//	go run ./bench -rows echo -servers gnet,gnet    the noise of the method
//	go run ./bench -rows echo -bin /tmp/b -prebuilt     build nothing; see below
//	go run ./bench faults                   what each server does with a bad peer
//	go run ./bench soak -duration 10m -transport uring
//	go run ./bench hold                     100,000 idle connections
//	go run ./bench ws-hold                  100,000 WebSockets, and a broadcast to them
//
// Each server is a program of its own in internal/servers, built when it is
// first needed, so none carries another's goroutines or memory. They have
// the build tag servers, so that go test compiles neither them nor the peers.
//
// With -bin the binaries are kept, and a later run with -prebuilt builds nothing.
// To compare two versions, run the older one with -bin /tmp/b/old, and then the
// newer with -bin /tmp/b -servers gyre,gyre@old. A peer that needs a program which
// is not installed is named as absent. catalog.go says how to add rows and peers.
//
// Long runs on a shared machine differ by tens of percent. So all the servers of
// a row stay up, each takes a short turn in every round, in alternating order,
// and a ratio is the median of the ratios within rounds, shown with its
// quartiles. The server is pinned to one core and the load to another. The load
// costs about as much as the server, so servers are compared in round trips per
// second of their own CPU time.
package main
