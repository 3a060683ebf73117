// Package soak has only tests. They put a seeded random mix of calls, faults and
// operator's actions through every entry point of a scheduler, on virtual time, and
// check its invariants against a ledger that shares no code with it.
//
// The short form runs with the other tests, and "make soak" runs the full one. A
// seed fixes each goroutine's choices, but not how the goroutines interleave.
package soak
