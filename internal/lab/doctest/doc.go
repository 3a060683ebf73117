// Package doctest holds the tests that keep the manual true: its Go code is
// taken from files that compile, and its links lead somewhere.
package doctest
