package transport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/llmsched/llmsched/internal/progress"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
)

// A meteredBody passes a reply's body on, reads its usage on the way, and
// settles the call when the body ends, is closed or loses its context.
type meteredBody struct {
	ctx          context.Context
	source       io.ReadCloser
	exchange     *exchange
	bill         account
	status       int
	refused      *scheduler.Failure // set if the reply is an error
	awaitsOutput bool               // only Read uses it

	closeOnce sync.Once
	closeErr  error

	// settleOnce makes all but the first ending wait for the charge.
	settleOnce sync.Once
	settleErr  error

	// mu is never held while the source is read or the call is settled.
	mu      sync.Mutex
	reply   *wire.Reply // unused once ended is set, except to finish it
	unwatch func() bool
	shared  bool
	ended   error // why, once the body has
}

func (x *exchange) meter(ctx context.Context, resp *http.Response, bill account, refused *scheduler.Failure) io.ReadCloser {
	b := &meteredBody{ctx: ctx, source: resp.Body, exchange: x, bill: bill, status: resp.StatusCode, refused: refused}
	b.reply = x.newReply(resp.Header)
	b.awaitsOutput = refused == nil && !x.request.Stream && !x.endpoint.Stream
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unwatch = context.AfterFunc(ctx, b.abandon)
	return b
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.outlivesPermit() {
		why := b.stopReading(errPermitEnded)
		b.closeSource()
		b.settle(why)
		return 0, why
	}
	n, err := b.source.Read(p)
	if b.awaitsOutput && len(bytes.TrimSpace(p[:n])) > 0 { // blanks keep a plain reply's connection alive
		b.awaitsOutput = false
		progress.From(b.ctx).Output()
	}
	b.mu.Lock()
	if b.ended == nil && n > 0 {
		b.reply.Write(p[:n])
		if entry, held := b.bill.(sharedPermit); held && b.refused == nil {
			if result, ok := b.reply.SoFar(); ok {
				entry.progress(b.exchange.charge(result))
				b.shareFailure(entry, result)
			}
		}
	}
	b.mu.Unlock()
	if err == nil {
		return n, nil
	}
	why := err
	if !isEOF(err) {
		why = sendError(b.ctx, err)
	}
	// A context's end is told by its own error, not by how it broke the read.
	why = b.stopReading(why)
	if !isEOF(err) && !b.exchange.shadow && (errors.Is(why, context.Canceled) || errors.Is(why, context.DeadlineExceeded)) {
		err = why
	}
	b.settle(why)
	return n, err
}

var errPermitEnded = fmt.Errorf("transport: the stream's permit has ended: %w", context.Canceled)

// outlivesPermit reports whether a stream, detached by context.WithoutCancel from
// the caller's permit, has nothing left to be charged to.
func (b *meteredBody) outlivesPermit() bool {
	x := b.exchange
	_, held := b.bill.(sharedPermit)
	return held && !x.shadow && b.refused == nil && (x.request.Stream || x.endpoint.Stream) &&
		x.transport.scheduler.PermitFrom(b.ctx) == nil && b.ctx.Err() == nil
}

func isEOF(err error) bool {
	return err == io.EOF //nolint:errorlint // an error that wraps EOF is a broken connection
}

var errClosed = errors.New("transport: the reply's body was closed before its end")

// Close also returns the error of a store that could not take the charge.
func (b *meteredBody) Close() error {
	why := b.stopReading(errClosed)
	b.closeSource()
	b.settle(why)
	return cmp.Or(b.closeErr, b.settleErr)
}

func (b *meteredBody) abandon() {
	why := b.stopReading(contextError(b.ctx))
	if !b.exchange.shadow {
		b.closeSource()
	}
	b.settle(why)
}

func (b *meteredBody) closeSource() {
	b.closeOnce.Do(func() { b.closeErr = b.source.Close() })
}

// stopReading records why the body ended and returns the first such reason. It
// comes before closing the source, so that a read which this breaks is not taken for an outage.
func (b *meteredBody) stopReading(why error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended == nil {
		b.ended = why
		b.unwatch()
	}
	return b.ended
}

// settle charges the call once, for the reason that stopReading gave.
func (b *meteredBody) settle(why error) {
	b.settleOnce.Do(func() {
		result := b.reply.Finish(isEOF(why))
		if b.refused != nil {
			b.settleErr = b.bill.settle(charge{}, b.refused)
			return
		}
		if entry, held := b.bill.(sharedPermit); held {
			b.shareFailure(entry, result)
		}
		b.settleErr = b.bill.settle(b.exchange.charge(result), b.verdict(result, why))
	})
}

// shareFailure tells a permit that the caller holds of an error inside the body,
// which the caller's SDK will report as an error of its own.
func (b *meteredBody) shareFailure(entry sharedPermit, result wire.Result) {
	if result.Error != nil && !b.shared {
		b.shared = true
		entry.permit.ObserveFailure(*b.failureIn(result))
	}
}

func (b *meteredBody) failureIn(result wire.Result) *scheduler.Failure {
	return newFailure(cmp.Or(result.Error.Status, b.status), result.Error)
}

// verdict returns the error that the call ended with, if any.
func (b *meteredBody) verdict(result wire.Result, why error) error {
	switch {
	case result.Error != nil:
		return b.failureIn(result)
	case isEOF(why) || result.Ended:
		return nil
	case !errors.Is(why, errClosed):
		return why
	case result.Stream || b.exchange.endpoint.Stream:
		return context.Canceled
	}
	return nil // the provider answered, though the caller did not care to read it
}
