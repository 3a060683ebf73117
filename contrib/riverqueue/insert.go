package riverqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/riverqueue/river/rivertype"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	// These are the scheduler's defaults for a plan.
	defaultMaxQueued = 10_000
	defaultMaxWait   = time.Hour

	queueFullCode = "LLM01" // raised by the insert trigger
)

// InsertMany is called by River. It holds back the jobs that implement Args
// until their turn. If they would take a tenant beyond its plan's MaxQueued, the
// insert fails with a *scheduler.Refusal that matches scheduler.ErrQueueFull,
// and like any failed statement it aborts the transaction.
func (q *Queue) InsertMany(
	ctx context.Context, jobs []*rivertype.JobInsertParams, insert func(context.Context) ([]*rivertype.JobInsertResult, error),
) ([]*rivertype.JobInsertResult, error) {
	for _, job := range jobs {
		if args, ok := job.Args.(Args); ok {
			if err := q.holdBack(ctx, job, args.Call()); err != nil {
				return nil, fmt.Errorf("riverqueue: job of kind %q: %w", job.Kind, err)
			}
		}
	}
	results, err := insert(ctx)
	if full, ok := errors.AsType[*pgconn.PgError](err); ok && full.Code == queueFullCode {
		return nil, &scheduler.Refusal{Tenant: full.Detail, Reason: scheduler.ReasonQueueFull, RetryAfter: time.Second}
	}
	return results, err
}

func (q *Queue) holdBack(ctx context.Context, job *rivertype.JobInsertParams, call scheduler.Call) error {
	if job.State == rivertype.JobStatePending {
		return errors.New("InsertOpts.Pending is set, but pending jobs are released in their turn")
	}
	call.Priority, call.Origin = scheduler.Batch, cmp.Or(call.Origin, q.config.Scheduler.Origin(ctx))
	if err := errors.Join(call.Validate(), checkStorable(&call)); err != nil {
		return err
	}
	plan, err := q.config.Scheduler.Plan(ctx, call.Tenant)
	if err != nil {
		return err
	}
	start := time.Now()
	if job.ScheduledAt != nil && job.ScheduledAt.After(start) {
		start = *job.ScheduledAt
	}
	job.State = rivertype.JobStatePending
	job.Metadata, err = q.newClaim(&call, &plan, start).addTo(job.Metadata)
	return err
}

func (q *Queue) newClaim(call *scheduler.Call, plan *scheduler.Plan, start time.Time) *claim {
	maxWait := max(cmp.Or(call.MaxWait, plan.MaxWait, defaultMaxWait).Milliseconds(), 1)
	c := &claim{
		Version: claimVersion, Tenant: call.Tenant, Model: call.Model, Route: call.Route, Input: call.Input, Tags: call.Tags,
		Affinity: call.Affinity, Stateful: call.Stateful, Observed: call.Observed, Bill: call.Bill,
		MaxQueued: cmp.Or(plan.MaxQueued, defaultMaxQueued), MaxWaitMS: maxWait, DeadlineMS: start.UnixMilli() + maxWait,
	}
	if !call.Origin.Time.IsZero() {
		c.Trace, c.InsertedMS = call.Origin.Trace, call.Origin.Time.UnixMilli()
	}
	switch {
	case call.NoOutput:
	case call.MaxOutput == 0 && call.Bill == nil:
		c.MaxOutput = q.config.Scheduler.DefaultMaxOutput()
	default:
		c.MaxOutput = call.MaxOutput
	}
	c.setPayer(call)
	if plan.Weight > 0 && plan.Weight <= math.MaxFloat64 { // the rest mean 1, and JSON lacks some of them
		c.Weight = plan.Weight
	}
	for _, target := range call.Fallbacks {
		c.Fallbacks = append(c.Fallbacks, fallback{Model: target.Model, Route: target.Route, OwnKey: target.OwnKey})
	}
	return c
}

// checkStorable refuses text that JSON in PostgreSQL would reject or alter.
// Altering it could make two tenants one.
func checkStorable(call *scheduler.Call) (err error) {
	check := func(field string, texts ...string) {
		for _, text := range texts {
			if !storable(text) {
				err = fmt.Errorf("%w: %s has a NUL or is not UTF-8, so it cannot be stored", scheduler.ErrInvalidCall, field)
			}
		}
	}
	check("Tenant", call.Tenant)
	check("User", call.User)
	for _, b := range call.Budgets {
		check("Budgets", b.Shared)
	}
	check("Model", call.Model)
	check("Route", call.Route)
	check("Origin", call.Origin.Trace)
	check("Affinity", call.Affinity)
	for _, target := range call.Fallbacks {
		check("Fallbacks", target.Model, target.Route)
	}
	for key, value := range call.Tags {
		check("Tags", key, value)
	}
	return err
}

func storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }
