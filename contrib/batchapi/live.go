package batchapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

const (
	// liveWait is how long a call keeps a worker while it waits for a permit.
	liveWait = 5 * time.Second
	// persistTimeout is how long the database gets to take what a live call came to.
	persistTimeout = time.Minute
)

type liveArgs struct {
	Request int64 `json:"request"`
}

func (liveArgs) Kind() string { return liveQueue }

// liveWorker runs a request as an ordinary call at batch priority.
type liveWorker struct {
	river.WorkerDefaults[liveArgs]
	*Client
}

func (w *liveWorker) Work(ctx context.Context, job *river.Job[liveArgs]) error {
	rows, err := query[liveRow](ctx, w.Client, `
		SELECT id, tenant, user_name, endpoint, tags, body, deadline, cancelled, sent, reason
		FROM {schema}.requests WHERE id = $1 AND state = 'calling'`, job.Args.Request)
	var again time.Duration
	if len(rows) > 0 {
		again, err = (&liveCall{Client: w.Client, liveRow: rows[0]}).run(ctx)
	}
	if err != nil {
		w.report(ctx, "making a live call", err)
		again = w.cfg.Poll
	}
	if again > 0 {
		return river.JobSnooze(again)
	}
	return nil
}

type liveRow struct {
	ID              int64
	Tenant, User    string
	Endpoint        Endpoint
	Tags            map[string]string
	Body            []byte
	Deadline        time.Time
	Cancelled, Sent bool
	Reason          scheduler.Reason
}

type liveCall struct {
	*Client
	liveRow

	api   provider
	ended bool
}

// run returns when to run again, or 0 if the request has its outcome.
func (l *liveCall) run(ctx context.Context) (again time.Duration, err error) {
	left := l.Deadline.Sub(l.now())
	switch {
	case l.Sent:
		return 0, l.end(ctx, outcome{Kind: lost})
	case l.Cancelled:
		return 0, l.end(ctx, outcome{Kind: cancelled})
	case left <= 0:
		return 0, l.end(ctx, outcome{Kind: expired, Reason: l.Reason})
	}
	if l.api, err = l.provider(l.Endpoint); err != nil {
		return 0, err
	}
	call, _, err := l.quote(l.Endpoint, l.Body)
	if err != nil {
		return 0, err
	}
	call.Tenant, call.User, call.Tags = l.Tenant, l.User, l.Tags
	call.Priority, call.MaxWait = scheduler.Batch, min(left, liveWait)
	call.Stateful = true // there is one client, so it cannot go to another member of a pool
	err = l.cfg.Scheduler.Do(ctx, call, l.attempt)

	no, isRefusal := errors.AsType[*scheduler.Refusal](err)
	failure, isFailure := errors.AsType[*rejection](err)
	switch {
	case l.ended:
		return 0, nil
	case isFailure && !l.isTemporary(failure):
		l.Sent = true
		return 0, l.end(ctx, failure.outcome())
	case isRefusal && isFinal(no):
		return 0, l.end(ctx, refusedBy(no))
	case !isRefusal:
		return l.cfg.Poll, err
	}
	again, reason := l.cfg.Poll, no.Reason
	if reason == scheduler.ReasonExpired {
		again, reason = l.tick(), scheduler.Event{Reason: reason, Err: no}.WaitedFor()
	}
	_, err = l.exec(ctx, `UPDATE {schema}.requests SET reason = $2 WHERE id = $1 AND state = 'calling'`, l.ID, int16(reason))
	return again, err
}

// attempt marks the request as sent for as long as the provider may bill it, so that
// whoever finds the mark after a crash does not send it again.
func (l *liveCall) attempt(ctx context.Context, permit *scheduler.Permit) error {
	marked, err := l.exec(ctx, `UPDATE {schema}.requests SET sent = true WHERE id = $1 AND state = 'calling' AND NOT sent AND NOT cancelled`, l.ID)
	if marked == 0 {
		permit.Cancel()
		return scheduler.NoRetry(err)
	}
	var tracker sendTracker
	reply, err := l.api.call(ctx, l.Endpoint, l.Body, l.meter(&tracker))
	_, answered := errors.AsType[*rejection](err)
	switch {
	case err == nil:
		l.Sent = true
		l.report(ctx, "storing a live call's reply", l.end(ctx, outcome{Kind: replied, Reply: reply}))
		return nil
	case answered || tracker.unsent || !tracker.forwarded:
		if !tracker.forwarded {
			permit.Cancel()
		}
		if stuck := l.persist(ctx, `UPDATE {schema}.requests SET sent = false WHERE id = $1 AND state = 'calling'`, l.ID); stuck != nil {
			return scheduler.NoRetry(errors.Join(err, stuck))
		}
		return err
	}
	l.Sent = true
	l.report(ctx, "making a live call", errors.Join(fmt.Errorf("the reply was lost: %w", err), l.end(ctx, outcome{Kind: lost})))
	return scheduler.NoRetry(err)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return send(req) }

// meter puts the scheduler's transport inside the SDK, where it reports to the context's permit.
func (l *liveCall) meter(tracker *sendTracker) middleware {
	return func(req *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		tracked := roundTripper(func(req *http.Request) (*http.Response, error) { return tracker.roundTrip(req, next) })
		return transport.New(l.cfg.Scheduler, tracked, transport.MaxBodyBytes(maxBatchBytes),
			transport.Providers(map[string]string{req.URL.Hostname(): l.Endpoint.provider()})).RoundTrip(req)
	}
}

func (l *liveCall) end(ctx context.Context, o outcome) error {
	err := l.persist(ctx, `UPDATE {schema}.requests SET state = 'ended', body = NULL, sent = $7, `+setOutcome+` WHERE id = $1 AND state = 'calling'`,
		append(o.args(l.ID), l.Sent)...)
	l.ended = err == nil
	return err
}

// persist outlasts ctx and a short outage, since what it writes is known nowhere else.
func (l *liveCall) persist(ctx context.Context, statement string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), persistTimeout)
	defer cancel()
	for {
		if _, err := l.exec(ctx, statement, args...); err == nil || !sleep(ctx, l.tick()) {
			return err
		}
	}
}
