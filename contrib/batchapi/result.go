package batchapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/scheduler"
)

// Result is the outcome of a Request.
type Result struct {
	// Tenant and ID are those of the request.
	Tenant, ID string
	// Body is the provider's reply, in the form that the endpoint gives to a live call. If Err
	// is a *scheduler.Failure, Body is the provider's description of the error.
	Body []byte
	// Err is nil, a *scheduler.Failure from the provider, a *scheduler.Refusal or ErrReplyLost.
	// A refusal matches scheduler.ErrCancelled, ErrExpired, ErrBudgetExceeded and so on.
	Err error
	// Live says that the request was sent as a live call, at the full price.
	Live bool
}

// ErrReplyLost is the outcome of a request that the provider may have run and billed, but
// whose reply cannot be had. It is charged its estimate, and is not sent again.
var ErrReplyLost = errors.New("batchapi: the request was sent, but its reply was lost")

type outcomeKind string

const (
	replied   outcomeKind = "replied"
	failed    outcomeKind = "failed"
	refused   outcomeKind = "refused"
	expired   outcomeKind = "expired"
	cancelled outcomeKind = "cancelled"
	lost      outcomeKind = "lost"
)

// outcome is a Result as it is stored.
type outcome struct {
	Kind   outcomeKind
	Reason scheduler.Reason // of a refusal, or what an expired request waited for
	Status int
	Detail []byte
	Reply  []byte
}

// setOutcome takes outcome.args.
const setOutcome = `outcome = $2, reason = $3, status = $4, detail = $5, reply = $6`

func (o *outcome) args(id int64) []any {
	return []any{id, string(o.Kind), int16(o.Reason), o.Status, o.Detail, o.Reply}
}

func refusedBy(r *scheduler.Refusal) outcome {
	o := outcome{Kind: refused, Reason: r.Reason}
	if r.Cause != nil {
		o.Detail = []byte(r.Cause.Error())
	}
	return o
}

// isFinal reports whether no wait would lift a refusal.
func isFinal(r *scheduler.Refusal) bool {
	return r.Reason == scheduler.ReasonUnpriced || r.Reason == scheduler.ReasonTooLarge || r.Reason == scheduler.ReasonBudget && r.RetryAfter == 0
}

func (o *outcome) err(tenant string) error {
	refusal := &scheduler.Refusal{Tenant: tenant, Reason: o.Reason}
	switch o.Kind {
	case replied:
		return nil
	case failed:
		return &scheduler.Failure{Status: o.Status, Code: string(o.Detail)}
	case refused:
		if len(o.Detail) > 0 {
			refusal.Cause = errors.New(string(o.Detail))
		}
		return refusal
	case cancelled:
		return &scheduler.Refusal{Tenant: tenant, Reason: scheduler.ReasonCancelled}
	case expired:
		if o.Reason == 0 {
			return &scheduler.Refusal{Tenant: tenant, Reason: scheduler.ReasonExpired}
		}
		return &scheduler.Refusal{Tenant: tenant, Reason: scheduler.ReasonExpired, Cause: refusal}
	default:
		return ErrReplyLost
	}
}

const longestBackoff = 10 * time.Minute

type deliverArgs struct {
	Request int64 `json:"request"`
}

func (deliverArgs) Kind() string { return deliverQueue }

// deliverWorker gives an outcome to the handler, and then forgets the request.
type deliverWorker struct {
	river.WorkerDefaults[deliverArgs]
	*Client
}

func (w *deliverWorker) Work(ctx context.Context, job *river.Job[deliverArgs]) error {
	err := w.deliver(ctx, job.Args.Request)
	if err == nil {
		return nil
	}
	w.report(ctx, "delivering", err)
	// It gives up its place, so that the tenant's other outcomes are not held up.
	_, err = w.exec(ctx, `UPDATE {schema}.requests SET state = 'retrying' WHERE id = $1`, job.Args.Request)
	// River stores this error, and the handler's may quote the reply.
	return errors.Join(errors.New("not delivered"), err)
}

func (w *deliverWorker) NextRetry(job *river.Job[deliverArgs]) time.Time {
	return time.Now().Add(min(w.tick()<<min(job.Attempt, 20), longestBackoff))
}

func (c *Client) deliver(ctx context.Context, id int64) error {
	rows, err := query[struct {
		Tenant, Name string
		Sent         bool
		outcome
	}](ctx, c, `SELECT tenant, name, sent, outcome, reason, status, detail, reply FROM {schema}.requests WHERE id = $1`, id)
	if len(rows) == 0 {
		return err
	}
	r := &rows[0]
	if err := c.handle(ctx, Result{Tenant: r.Tenant, ID: r.Name, Body: r.Reply, Err: r.err(r.Tenant), Live: r.Sent}); err != nil {
		return fmt.Errorf("request %q of tenant %q: %w", r.Name, r.Tenant, err)
	}
	_, err = c.exec(ctx, `DELETE FROM {schema}.requests WHERE id = $1`, id)
	return err
}

func (c *Client) handle(ctx context.Context, r Result) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", scheduler.ErrPanic, p)
		}
	}()
	return c.cfg.Handler(ctx, r)
}
