package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/scheduler"
)

// A connectionError is the fault of the provider or of the way to it, even if it
// is a timeout. scheduler.Classify knows it by its method.
type connectionError struct{ error }

func (e connectionError) Unwrap() error { return e.error }

func (connectionError) ConnectionError() bool { return true }

// Timeout is what url.Error asks of the error directly inside it.
func (e connectionError) Timeout() bool {
	timeout, ok := errors.AsType[net.Error](e.error)
	return ok && timeout.Timeout()
}

// sendError says whose fault it is that a request or a read failed.
func sendError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	// http.Client.Timeout and sockets can act on a deadline before its context does.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	if _, own := errors.AsType[uploadError](err); own || failure.Malformed(err) {
		return err
	}
	return connectionError{err}
}

// contextError matches both the context's error and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) || errors.Is(cause, scheduler.ErrTimeout) || errors.Is(cause, scheduler.ErrStalled) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// A connectionWatch tells whether a request got a connection, which the error of
// one that was cancelled or timed out does not.
type connectionWatch struct {
	trace       httptrace.ClientTrace
	sought, got atomic.Bool
}

func (w *connectionWatch) attach(ctx context.Context) context.Context {
	w.trace.GetConn = func(string) { w.sought.Store(true) }
	w.trace.GotConn = func(httptrace.GotConnInfo) { w.got.Store(true) }
	return httptrace.WithClientTrace(ctx, &w.trace)
}

// neverMade is false under a base transport that does not trace.
func (w *connectionWatch) neverMade() bool { return w.sought.Load() && !w.got.Load() }
