package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
)

// targetCount returns the number of places that the job may go, its own included.
func (j *job) targetCount() int32 {
	if j.rare == nil {
		return 1
	}
	return int32(max(len(j.rare.targets), 1))
}

// steer points the job at the route for its next attempt.
func (j *job) steer(ctx context.Context, now timeline.Instant) error {
	choice, r, err := j.chooseRoute(now)
	if err != nil {
		return err
	}
	moved := choice.index != j.target
	j.mu.Lock()
	j.target, j.model, j.route = choice.index, choice.Model, r
	j.mu.Unlock()
	j.entry.Movable = j.targetCount()-j.spent > 1
	if moved {
		j.attempts = 0
		j.emit(ctx, Event{Kind: EventRerouted})
	}
	return nil
}

// reroute begins the attempt anew for a job that has left a route that is no use.
func reroute(ctx context.Context, j *job) (*Permit, error) {
	if j.pending != nil {
		j.pending.hold.Abandon(ctx, true) // it is at the price of the old target
	}
	return j.try(ctx, j.s.timer.Now())
}

type choice struct {
	Target
	index int32
}

// chooseRoute returns the first target that the job can use now or soon, or else
// the first that it can wait for, or else the most hopeful refusal. Any goroutine may ask.
func (j *job) chooseRoute(now timeline.Instant) (choice, *route.Route, error) {
	j.mu.Lock()
	targets, spent, left := []Target{{Model: j.model}}, j.spent, j.left(now)
	if j.rare != nil && j.rare.targets != nil {
		targets = j.rare.targets
	}
	j.mu.Unlock()
	// The route is asked in a moment anyway. It is asked first only to spare a store.
	noChoice := int(spent) == len(targets)-1 && !j.IsBatch() && !j.s.tenants.HasStore()

	var waitFor choice
	var waitOn, closest *route.Route
	var least route.Obstacle
	for i := spent; int(i) < len(targets); i++ {
		c := choice{targets[i], i}
		r, err := j.findRoute(c, now)
		if err != nil || noChoice {
			return c, r, err
		}
		switch o := r.Obstacle(j.entry.Call, now); {
		case !o.Repels(left):
			return c, r, nil
		case !j.isDefeatedBy(o, left):
			if waitOn == nil {
				waitFor, waitOn = c, r
			}
		case closest == nil || o.Sooner(least):
			closest, least = r, o
		}
	}
	if waitOn == nil {
		return choice{}, nil, j.refusalBy(closest, least)
	}
	return waitFor, waitOn, nil
}

func (j *job) isDefeatedBy(o route.Obstacle, left time.Duration) bool {
	return o.Defeats(j.entry.Priority, j.Workers() == nil, left)
}

// findRoute applies the tenant's pin to the call's own target only, or no fallback
// could leave a pinned route that is down.
func (j *job) findRoute(c choice, now timeline.Instant) (*route.Route, error) {
	if c.index == 0 && c.Route == "" {
		c.Route = j.tenant.Plan().Route
	}
	r, err := j.s.routes.Find(j.tenant.Name(), c.Model, c.Route, now)
	switch {
	case err == nil:
		return r, nil
	case errors.Is(err, route.ErrDedicated):
		return nil, invalidCall(fmt.Sprintf("Model is %q, %v", c.Model, err))
	}
	return nil, &Refusal{Tenant: j.tenant.Name(), Reason: ReasonCapacity, RetryAfter: time.Minute, Cause: err}
}

func (j *job) refusalBy(r *route.Route, o route.Obstacle) *Refusal {
	return &Refusal{Tenant: j.tenant.Name(), Route: r.Name(), Reason: routeReasons[o.Reason], RetryAfter: o.RetryAfter()}
}
