//go:build servers && linux

// Command redcon answers redis-benchmark's PING, SET, GET and INCR on tidwall/redcon.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"net"
	"strconv"
	"sync"

	"github.com/tidwall/redcon"
)

type store struct {
	mu     sync.RWMutex
	values map[string][]byte
}

func main() {
	addr := flag.String("addr", "127.0.0.1:0", "where to listen")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	s := &store{values: map[string][]byte{}}
	log.Fatal(redcon.Serve(listener, s.answer, nil, nil))
}

func (s *store) answer(c redcon.Conn, command redcon.Command) {
	args := command.Args
	is := func(name string, count int) bool { return len(args) == count && bytes.EqualFold(args[0], []byte(name)) }
	switch {
	case is("get", 2):
		s.mu.RLock()
		value, ok := s.values[string(args[1])]
		s.mu.RUnlock()
		if ok {
			c.WriteBulk(value)
		} else {
			c.WriteNull()
		}
	case is("set", 3):
		s.mu.Lock()
		s.values[string(args[1])] = args[2] // redcon gives each command bytes of its own
		s.mu.Unlock()
		c.WriteString("OK")
	case is("incr", 2):
		if n, err := s.increment(args[1]); err != nil {
			c.WriteError("ERR value is not an integer or out of range")
		} else {
			c.WriteInt64(n)
		}
	case is("ping", 1):
		c.WriteString("PONG")
	default:
		c.WriteError("ERR unknown command")
	}
}

func (s *store) increment(key []byte) (n int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if value, ok := s.values[string(key)]; ok {
		if n, err = strconv.ParseInt(string(value), 10, 64); err != nil {
			return 0, err
		}
	}
	s.values[string(key)] = strconv.AppendInt(nil, n+1, 10)
	return n + 1, nil
}
