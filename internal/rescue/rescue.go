// Package rescue keeps a panic in a user's code from leaking holds or ending the process.
package rescue

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// ErrPanic matches the error that a panic was turned into.
var ErrPanic = errors.New("panic")

// AsError turns a panic into the error of the function that defers it.
func AsError(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("%w: %v\n%s", ErrPanic, value, debug.Stack())
	}
}

// Call returns the error of fn, or its panic as one.
func Call(fn func() error) (err error) {
	defer AsError(&err)
	return fn()
}

// Hook runs a hook. Nobody waits for its result, so a panic is logged.
func Hook(hook func()) {
	if err := Call(func() error { hook(); return nil }); err != nil {
		slog.Error("scheduler: a hook panicked", "error", err)
	}
}
