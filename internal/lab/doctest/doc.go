// Package doctest holds the tests that keep the manual true: its Go code is
// taken from files that compile, its links lead somewhere, and the names in it exist.
package doctest
