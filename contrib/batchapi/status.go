package batchapi

import (
	"context"
	"fmt"

	"github.com/llmsched/llmsched/scheduler"
)

// Status counts a tenant's open requests.
type Status struct {
	// Waiting counts the requests that are not in a batch yet.
	Waiting int
	// InBatch counts those that are.
	InBatch int
	// Live counts those that are running as live calls, or waiting to.
	Live int
	// Undelivered counts those whose result Config.Handler has not accepted yet.
	Undelivered int
	// WaitingFor says what holds some requests back, such as a budget. It is 0 if none waits.
	WaitingFor scheduler.Reason
}

// Status counts a tenant's open requests. Its cost grows with their number.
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

// Cancel withdraws a request. It returns false if the request is unknown or already has a
// result. The result of a cancelled request matches [scheduler.ErrCancelled], unless the
// provider answers it anyway. That reply is then charged and delivered.
func (c *Client) Cancel(ctx context.Context, tenant, id string) (bool, error) {
	if err := checkName("id", id); err != nil {
		return false, fmt.Errorf("batchapi: %w: %w", scheduler.ErrInvalidCall, err)
	}
	n, err := c.cancel(ctx, tenant, ` AND name = $2`, id)
	return n > 0, err
}

// CancelAll cancels all of a tenant's requests that have no result yet, as [Client.Cancel]
// does, and returns their number.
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
