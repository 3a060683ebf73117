package transport

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// KeepError is for clients that discard a transport's errors, as langchaingo does. Make
// one call with the returned context, and pass that call's error to restore. If the
// transport failed the call, the error that restore returns also wraps the transport's
// error, such as a *scheduler.Refusal.
func KeepError(ctx context.Context) (_ context.Context, restore func(error) error) {
	last := new(lastError)
	return with(ctx, func(s *settings) { s.lastError = last }), last.restore
}

type lastError struct{ err atomic.Pointer[error] }

func (l *lastError) keep(err error) {
	if l != nil {
		l.err.Store(new(err))
	}
}

func (l *lastError) restore(err error) error {
	kept := l.err.Load()
	if err == nil || kept == nil || *kept == nil || errors.Is(err, *kept) {
		return err
	}
	return fmt.Errorf("%w: %w", err, *kept)
}
