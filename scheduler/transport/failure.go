package transport

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
)

// These bound the reading of an error reply, which is held while it may be retried.
const (
	maxErrorBody  = 1 << 20
	errorBodyTime = 5 * time.Second
)

// readRefusal deals with a reply that is not a success, and reports whether it
// may not be retried. The caller may get the reply, so its body is kept.
func (x *exchange) readRefusal(ctx context.Context, permit *scheduler.Permit, bill account) (final bool) {
	resp := x.resp
	source := resp.Body
	timeout := x.transport.scheduler.Clock().AfterFunc(errorBodyTime, func() { _ = source.Close() }) // the status alone must then be enough
	data, err := io.ReadAll(io.LimitReader(source, maxErrorBody+1))
	timeout.Stop()
	said := wire.ParseError(resp.Header, data)
	if x.expiredInQueue(resp.StatusCode, said.Code+said.Message) {
		_ = resp.Body.Close() // the error says more
		x.resp, x.err = nil, expiredAfter(x.credentialsWaited())
		bill.unsent()
		return true
	}
	refused := x.observeRefusal(permit, resp.StatusCode, &said)

	if len(data) > maxErrorBody && err == nil {
		// The rest can be read only while the permit lasts, so the body settles it.
		resp.Body = prefixed(data, resp.Body)
		resp.Body = x.meter(ctx, resp, bill, refused)
		return true
	}
	_ = resp.Body.Close() // all that it had is in data and err
	resp.Body = newHeldBody(data, err)
	if resp.StatusCode < http.StatusBadRequest {
		// A redirect costs nothing, and is the client's to follow.
		_ = bill.settle(charge{}, nil) // the scheduler reports a store's failure
		return true
	}
	if x.err = refused; resp.Header.Get(shouldRetryHeader) == "false" {
		x.err = failure.NotHere{Err: refused}
	}
	bill.failed(x.unbilled())
	return x.creates() && (resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusRequestTimeout)
}

// observeRefusal tells the permit that the provider refused the request, and returns the failure.
func (x *exchange) observeRefusal(permit *scheduler.Permit, status int, said *wire.Error) *scheduler.Failure {
	header := x.resp.Header
	if len(said.Header) > 0 {
		header = said.Header
		maps.Copy(header, x.resp.Header)
	}
	refused := newFailure(status, said)
	refused.RetryAfter = max(refused.RetryAfter, retryHint(header, len(said.Header) > 0, x.transport.scheduler.Clock().Now()))
	permit.ObserveFailure(*refused)
	permit.Observe(status, header)
	return refused
}

// retryHint returns the wait that headers ask for. OpenRouter, which puts them in
// the body, asks for none, but its windows are fixed: nothing is back before the reset.
func retryHint(h http.Header, fromBody bool, now time.Time) time.Duration {
	snapshot := quota.Parse(h, now)
	wait := snapshot.RetryAfter
	for _, limit := range snapshot.Limits {
		if fromBody && limit.Remaining == 0 {
			wait = max(wait, limit.Reset)
		}
	}
	return wait
}

func newFailure(status int, said *wire.Error) *scheduler.Failure {
	reply := failure.Reply{Status: status, Code: said.Code, Message: said.Message, RetryAfter: said.RetryAfter}
	return new(scheduler.Failure(reply.WithType(said.Type)))
}

// A heldBody gives again what was read from a reply, and then the error that
// the reading ended with.
type heldBody struct {
	data []byte
	rest bytes.Reader
	err  error
}

func newHeldBody(data []byte, err error) *heldBody {
	b := &heldBody{data: data, err: cmp.Or(err, io.EOF)}
	b.rest.Reset(data)
	return b
}

func (b *heldBody) Read(p []byte) (int, error) {
	if b.rest.Len() == 0 {
		return 0, b.err
	}
	return b.rest.Read(p)
}

func (*heldBody) Close() error { return nil }
