// Crossvet runs the checks of go vet on packages that it loads from source.
// For another platform that takes seconds, where go vet would first compile the
// standard library and every dependency.
package main

import (
	"golang.org/x/tools/go/analysis/multichecker"
	"golang.org/x/tools/go/analysis/suite/vet"
)

func main() { multichecker.Main(vet.Suite...) }
