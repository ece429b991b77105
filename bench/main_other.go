//go:build !linux

package main

import "log"

func main() { log.Fatal("bench pins processes and reads their CPU clocks, so it runs only on Linux") }
