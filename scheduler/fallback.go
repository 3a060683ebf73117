package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/timeline"
)

// targets returns the places that the job may go, its own first.
func (j *job) targets() []Target {
	if j.rare != nil && j.rare.targets != nil {
		return j.rare.targets
	}
	return []Target{{Model: j.model}}
}

func (j *job) targetCount() int32 { return int32(len(j.targets())) }

// namesRoute reports whether the call or its plan chose the job's route, rather than its model.
func (j *job) namesRoute() bool {
	return j.targets()[j.target].Route != "" || j.target == 0 && j.tenant.Plan().Route != ""
}

// steer points the job at the route for its next attempt.
func (j *job) steer(ctx context.Context, pressed bool, now timeline.Instant) error {
	c, err := j.chooseRoute(pressed, now)
	if err != nil {
		return err
	}
	moved := c.index != j.target
	j.mu.Lock()
	j.target, j.model, j.route = c.index, c.Model, c.route
	j.mu.Unlock()
	j.entry.Movable = j.targetCount()-j.spent > 1
	j.entry.Hurried = j.deadlineKind == deadlineContext || j.Workers() != nil
	if moved {
		j.attempts = 0
		j.emit(ctx, Event{Kind: EventRerouted})
	}
	return nil
}

// reroute returns the step that begins the attempt anew, for a job that has left a
// queue that is no use.
func reroute(pressed bool) step {
	return func(ctx context.Context, j *job) (*Permit, error) {
		if j.pending != nil {
			j.pending.hold.Abandon(ctx, true) // it is at the price of the old target
		}
		return j.try(ctx, pressed, j.s.timer.Now())
	}
}

// reprieve gives a job that has met its deadline a moment more, if another of its
// targets has room.
func (j *job) reprieve(now timeline.Instant) bool {
	if !j.entry.Movable || j.deadlineKind == deadlineContext || j.troubles().reprieves >= j.targetCount() {
		return false
	}
	if c, _ := j.chooseRoute(true, now); !c.ready || c.route == j.route {
		return false
	}
	j.changeTrouble(func(t *trouble) { t.reprieves, j.entry.Deadline = t.reprieves+1, now.Add(retryHint) })
	return true
}

type choice struct {
	Target
	index int32
	route *route.Route
	ready bool // it has room now
}

// chooseRoute returns the first target that the job can use now or soon, or else
// the first that it can wait for, or else the most hopeful refusal. A job that is
// pressed for time prefers any that has room now. Any goroutine may ask.
func (j *job) chooseRoute(pressed bool, now timeline.Instant) (choice, error) {
	j.mu.Lock()
	targets, spent, left, ask := j.targets(), j.spent, j.left(now), j.ask()
	j.mu.Unlock()
	// The route is asked in a moment anyway. It is asked first only to spare a store.
	noChoice := int(spent) == len(targets)-1 && !j.IsBatch() && !j.s.tenants.HasStore()

	var hope, waitFor choice
	var closest *route.Route
	var least route.Obstacle
	for i := spent; int(i) < len(targets); i++ {
		c := choice{Target: targets[i], index: i}
		var err error
		if c.route, err = j.findRoute(c, now); err != nil && hope.route != nil {
			continue
		} else if err != nil || noChoice {
			return c, err
		}
		ask.Route = c.route
		p := ask.Prospect(now)
		switch c.ready = p.Ready; {
		case p.Ready || hope.route == nil && !pressed && !p.Threatens(left):
			return c, nil
		case !p.Repels(left):
			hope = cmp.Or(hope, c)
		case !j.isDefeatedBy(p.Obstacle, left):
			waitFor = cmp.Or(waitFor, c)
		case closest == nil || p.Sooner(least):
			closest, least = c.route, p.Obstacle
		}
	}
	if c := cmp.Or(hope, waitFor); c.route != nil {
		return c, nil
	}
	return choice{}, j.refusalBy(closest, least)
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
