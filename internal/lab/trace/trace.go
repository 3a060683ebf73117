// Package trace reads records of model traffic, one call a row, from CSV or
// JSON Lines as people export them.
//
// It finds the encoding, the separator, the header and the spelling of times
// and numbers by itself. It never guesses: a value that can be read in two
// ways, like a row that cannot be read at all, is an [*Error] that gives the
// line and the cause.
package trace

import (
	"fmt"
	"time"
)

// Call is one row of a trace.
type Call struct {
	At            time.Duration // since the trace's first call
	Tenant, Model string        // empty when the trace has no such column
	Input, Output int64         // tokens
	Priority      Priority
}

// Priority is what a row says about its call's urgency.
type Priority uint8

// The priorities. A trace need not state any.
const (
	Unstated Priority = iota
	Interactive
	Batch
)

// Trace is a file's calls, at least one, in order of arrival.
type Trace struct {
	Calls []Call
	Start time.Time // of the first call; zero when the file counts from a start of its own
	Notes []string  // what was passed over or assumed, for the user to check
}

// Duration is the time from the first call to the last.
func (t Trace) Duration() time.Duration { return t.Calls[len(t.Calls)-1].At }

// Error is a line that could not be read.
type Error struct {
	Line  int // counted from 1
	Cause error
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }
