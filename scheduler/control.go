package scheduler

import (
	"context"
	"fmt"
	"slices"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/spendcap"
)

// pin returns the named tenant, which stays until it is unpinned.
func (s *Scheduler) pin(name string) (*tenant.Tenant, error) {
	if err := (&Call{Tenant: name}).Validate(); err != nil {
		return nil, err
	}
	now := s.timer.CatchUp()
	s.sweeper.noteActivity(now)
	t, err := s.tenants.Pin(name, now)
	return t, explain(err, name, nil)
}

// known returns the named tenant if it is remembered, and otherwise nil.
func (s *Scheduler) known(name string) *tenant.Tenant {
	s.timer.CatchUp()
	return s.tenants.Get(name)
}

// PauseTenant keeps the tenant's batch jobs from starting until ResumeTenant.
// Jobs are still accepted and can expire; interactive calls are not affected.
// The pause is in this process only.
func (s *Scheduler) PauseTenant(tenant string) error {
	t, err := s.pin(tenant)
	if err != nil {
		return err
	}
	defer t.Unpin()
	if t.Pause() {
		s.emit(context.Background(), Event{Kind: EventTenantPaused, Tenant: t.Name()})
	}
	return nil
}

// ResumeTenant undoes PauseTenant.
func (s *Scheduler) ResumeTenant(tenant string) {
	if t := s.known(tenant); t != nil && t.Resume() {
		s.emit(context.Background(), Event{Kind: EventTenantResumed, Tenant: t.Name()})
	}
}

// CancelQueued empties the tenant's queue: each of its waiting batch calls ends
// with ErrCancelled. It returns how many there were.
func (s *Scheduler) CancelQueued(tenant string) int {
	s.timer.Drain()
	t := s.tenants.Get(tenant)
	if t == nil {
		return 0
	}
	return len(s.withdraw(byCancel, waitingJobs((*job).IsBatch, t)...))
}

// ResetTenantBreaker closes the tenant's breaker.
func (s *Scheduler) ResetTenantBreaker(tenant string) {
	s.timer.CatchUp()
	s.tenants.ResetBreaker(tenant)
}

// ResetProviderBreaker closes the route's breaker for all tenants, as after an outage
// or a top-up of credit. On a pool it closes every member's.
func (s *Scheduler) ResetProviderBreaker(route string) {
	now := s.timer.CatchUp()
	if r := s.routes.Get(route); r != nil {
		news := r.ResetBreaker(now)
		r.Serve(now)
		for _, news := range news {
			s.emitNews(context.Background(), news)
		}
	}
}

// SetRoute adds a route or replaces its configuration, at once. What the route
// has learned is kept, and so are the jobs that wait on it. A member that
// leaves a pool finishes its calls, and is an ordinary route again.
func (s *Scheduler) SetRoute(name string, config Route) error {
	if err := s.setRoute(name, config); err != nil {
		return fmt.Errorf("scheduler: route %q: %w", name, err)
	}
	return nil
}

func (s *Scheduler) setRoute(name string, config Route) error {
	if name == "" || len(name) > maxNameBytes {
		return fmt.Errorf("the name must be 1 to %d bytes long", maxNameBytes)
	}
	if config.StallTimeout < 0 {
		return fmt.Errorf("Route.StallTimeout is negative (%v)", config.StallTimeout)
	}
	settings := route.Settings{
		Models: config.Models, Dedicated: config.Dedicated, Limits: config.Limits, MaxInFlight: config.MaxInFlight,
		Reserve: config.Reserve, FreeCacheReads: config.FreeCacheReads, StallTimeout: config.StallTimeout,
		IgnoreLatency: config.IgnoreLatency,
	}
	if config.Members != nil {
		settings.Members = make([]route.Member, len(config.Members))
	}
	for i, m := range config.Members {
		if m.Route == "" || max(len(m.Route), len(m.Model)) > maxNameBytes {
			return fmt.Errorf("Route.Members[%d] needs a Route of 1 to %d bytes, and a Model of no more", i, maxNameBytes)
		}
		settings.Members[i] = route.Member(m)
	}
	now := s.timer.CatchUp()
	changed, err := s.routes.Set(name, settings)
	for _, r := range changed {
		r.Serve(now)
	}
	return err
}

// Configured reports whether Config.Routes or SetRoute has named this route or model.
// Other names come from callers, so they are not safe to use as metric labels.
func (s *Scheduler) Configured(name string) bool { return s.routes.Configured(name) }

// SetReserve changes Config.Reserve, at once. As there, 0 means DefaultReserve: pass
// NoReserve to let batch calls use everything.
func (s *Scheduler) SetReserve(reserve float64) error {
	now := s.timer.CatchUp()
	if err := s.routes.SetReserve(reserve); err != nil {
		return fmt.Errorf("scheduler: %w", err)
	}
	for _, r := range s.routes.All() {
		r.Serve(now)
	}
	return nil
}

// Plan returns a copy of the plan that the tenant's calls get now, from the
// cache if it is fresh.
func (s *Scheduler) Plan(ctx context.Context, tenant string) (Plan, error) {
	t, err := s.pin(tenant)
	if err != nil {
		return Plan{}, err
	}
	defer t.Unpin()
	_, err = t.AwaitPlan(ctx, s.timer.Now())
	return copyOf(t.Plan()), explain(err, tenant, nil)
}

func (s *Scheduler) loadPlan(ctx context.Context, name string) (*tenant.Plan, error) {
	plan, err := s.cfg.Plan(ctx, name)
	if err != nil {
		return nil, err
	}
	kept := &tenant.Plan{
		Weight: plan.Weight, Limits: plan.Limits, Budgets: cloneBudgets(plan.Budgets), Timeout: plan.Timeout,
		Route: plan.Route, MaxQueued: plan.MaxQueued, MaxWait: plan.MaxWait,
	}
	if terms := (tenant.Terms{UserLimits: plan.UserLimits, Markup: plan.Markup, OwnKeyFree: plan.OwnKeyFree}); terms != (tenant.Terms{}) {
		kept.Rare = new(terms)
	}
	return kept, plan.Validate()
}

// copyOf returns a Plan that shares nothing with p.
func copyOf(p *tenant.Plan) Plan {
	terms := p.Terms()
	return Plan{
		Weight: p.Weight, Limits: p.Limits, Budgets: cloneBudgets(p.Budgets), Timeout: p.Timeout,
		Route: p.Route, MaxQueued: p.MaxQueued, MaxWait: p.MaxWait,
		UserLimits: terms.UserLimits, Markup: terms.Markup, OwnKeyFree: terms.OwnKeyFree,
	}
}

func cloneBudgets(budgets []spendcap.Budget) []spendcap.Budget {
	budgets = slices.Clone(budgets)
	for i := range budgets {
		budgets[i].AlertAt = slices.Clone(budgets[i].AlertAt)
	}
	return budgets
}
