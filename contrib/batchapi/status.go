package batchapi

import (
	"context"
	"fmt"

	"github.com/llmsched/llmsched/scheduler"
)

// Status counts a tenant's open requests.
type Status struct {
	// Waiting ones are in no batch yet, Live ones are or will be live calls, and Undelivered
	// ones have an outcome that Config.Handler has yet to take.
	Waiting, InBatch, Live, Undelivered int
	// WaitingFor says what holds some of them back, such as a budget. It is 0 if none waits.
	WaitingFor scheduler.Reason
}

// Status says how a tenant's work stands. It reads all of that tenant's open requests.
func (c *Client) Status(ctx context.Context, tenant string) (Status, error) {
	if err := checkName("tenant", tenant); err != nil {
		return Status{}, fmt.Errorf("batchapi: %w: %w", scheduler.ErrInvalidCall, err)
	}
	var s Status
	var live, parked int16
	err := c.cfg.Pool.QueryRow(ctx, c.sql(`
		SELECT count(*) FILTER (WHERE state = 'waiting'), count(*) FILTER (WHERE state = 'batched'),
			count(*) FILTER (WHERE state IN ('live', 'calling')), count(*) FILTER (WHERE state IN ('ended', 'delivering', 'retrying')),
			coalesce(max(reason) FILTER (WHERE state = 'calling' AND NOT sent), 0),
			coalesce((SELECT reason FROM {schema}.parked WHERE tenant = $1), $2)
		FROM {schema}.requests WHERE tenant = $1`), tenant, int16(scheduler.ReasonProviderQuota)).
		Scan(&s.Waiting, &s.InBatch, &s.Live, &s.Undelivered, &live, &parked)
	if err != nil {
		return Status{}, fmt.Errorf("batchapi: reading the status: %w", err)
	}
	if s.WaitingFor = scheduler.Reason(live); s.Waiting > 0 {
		s.WaitingFor = scheduler.Reason(parked)
	}
	return s, nil
}

// Cancel withdraws a request, and reports whether it had no outcome yet. Its outcome
// then matches scheduler.ErrCancelled, unless the provider has it and answers all the
// same: that reply is paid for, and delivered.
func (c *Client) Cancel(ctx context.Context, tenant, id string) (bool, error) {
	if err := checkName("id", id); err != nil {
		return false, fmt.Errorf("batchapi: %w: %w", scheduler.ErrInvalidCall, err)
	}
	n, err := c.cancel(ctx, tenant, ` AND name = $2`, id)
	return n > 0, err
}

// CancelAll is Cancel for each of a tenant's requests. It returns how many had no outcome yet.
func (c *Client) CancelAll(ctx context.Context, tenant string) (int, error) {
	return c.cancel(ctx, tenant, "")
}

func (c *Client) cancel(ctx context.Context, tenant, filter string, args ...any) (int, error) {
	if err := checkName("tenant", tenant); err != nil {
		return 0, fmt.Errorf("batchapi: %w: %w", scheduler.ErrInvalidCall, err)
	}
	// A request that a job has is only marked, and that job ends it.
	n, err := c.exec(ctx, `
		UPDATE {schema}.requests SET cancelled = true,
			state = CASE WHEN state IN ('waiting', 'live') THEN 'ended' ELSE state END,
			outcome = CASE WHEN state IN ('waiting', 'live') THEN 'cancelled' ELSE outcome END,
			body = CASE WHEN state IN ('batched', 'calling') THEN body END
		WHERE tenant = $1 AND state IN ('waiting', 'live', 'batched', 'calling')`+filter, append([]any{tenant}, args...)...)
	if err != nil {
		return 0, fmt.Errorf("batchapi: cancelling: %w", err)
	}
	return int(n), nil
}
