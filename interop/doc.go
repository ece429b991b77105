// Package interop holds the tests that run Gyre against libraries too large to fetch for
// the usual ones. It is a module of its own, outside the workspace:
//
//	cd interop && GOWORK=off go test ./...
package interop
