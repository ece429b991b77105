// Package layout holds the test that imports run one way through the tree.
package layout
