module github.com/gyre/gyre/bench

go 1.26.0

require github.com/gyre/gyre v0.0.0

replace github.com/gyre/gyre => ../
