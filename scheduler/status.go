package scheduler

import (
	"context"
	"iter"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/tenant"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// Snapshot is the state of a scheduler. It is read in small pieces, so that calls
// go on meanwhile, and its parts can be from slightly different moments.
type Snapshot struct {
	Time   time.Time
	Routes []RouteStatus // by name
	// Tenants counts those that are remembered, and Backlogged those with a
	// waiting call. Scheduler.Tenants lists them.
	Tenants, Backlogged int
	// Waiting counts the calls that are queued, backing off before a retry or waiting
	// for a store.
	Waiting int
	// Unstored counts the charges and cancellations that wait for the store.
	Unstored int
}

// RouteStatus is the state of one route. A pool shows the calls queued for all of its
// members, the sum of their calls in flight, and the health of the healthiest member.
type RouteStatus struct {
	Name string
	// Pool is set for a member, and Members for a pool.
	Pool    string   `json:",omitempty"`
	Members []string `json:",omitempty"`
	Quota   throttle.Status
	// Breaker is the state of the route's breaker. It also shows failures that only one
	// tenant has had, if no call has succeeded since, although other tenants' calls are
	// then still sent. The same goes for OutOfCredit and Quota.PausedFor.
	Breaker     breaker.Status
	OutOfCredit bool
	// HeldBack counts the tenants that may not use the route for now, because their own
	// calls on it have failed.
	HeldBack int
	// Silent says that the route has stopped answering, so calls go elsewhere if they can.
	Silent bool
	// QueuedInteractive and QueuedBatch count the calls in the route's queues.
	QueuedInteractive, QueuedBatch int
	// WaitingFor says what on this route keeps the next call in line from starting, if
	// anything does.
	WaitingFor Reason
	// BatchStalled is how long batch jobs have been queued without one starting.
	BatchStalled time.Duration
}

// TenantStatus is the state of one tenant. It names no other tenant, though the balance
// of a shared budget includes what others have spent.
type TenantStatus struct {
	Name string
	// Weight is the weight in effect, and Capped says whether it has a budget.
	Weight float64
	Capped bool
	// Queued counts its waiting calls, and Running its open permits.
	Queued, Running int
	// OldestAge is how long its oldest waiting call has waited. WaitingFor says what
	// that call is waiting for, and RetryAfter for how much longer, if that is known.
	OldestAge  time.Duration
	WaitingFor Reason
	RetryAfter time.Duration
	// Route is the route of that call.
	Route string
	// DrainsIn is a rough time for its batch jobs to start, at the pace of the last
	// minute. It is 0 if there are none, or none has started in that time.
	DrainsIn time.Duration
	// Expired counts its batch jobs that reached their deadline before they could
	// start. The count restarts when the tenant has been idle for a day.
	Expired int
	// RecentTokens is what its calls used in about the last minute.
	RecentTokens int64
	Paused       bool
	Breaker      breaker.Status
	// Budgets holds the balance of each budget in the plan. Only Scheduler.Tenant sets
	// it, since that may need a request to a store.
	Budgets []spendcap.Balance
	// LimitedFor is the time until the tenant's limits on requests and tokens have room for
	// the smallest call, or 0 if they have room now. Only Scheduler.Tenant sets it.
	LimitedFor time.Duration `json:",omitempty"`
}

// Snapshot returns the state of the scheduler and its routes.
func (s *Scheduler) Snapshot() Snapshot {
	now := s.timer.Drain()
	s.sweeper.awaitQuietSweep()
	routes := s.routes.All()
	snapshot := Snapshot{
		Time: s.cfg.Clock.Now(), Routes: make([]RouteStatus, 0, len(routes)), Tenants: s.tenants.Len(), Unstored: s.tenants.Ledger.Backlog(),
	}
	snapshot.Waiting, snapshot.Backlogged = s.tenants.Waiting()
	for _, r := range routes {
		status := r.Status(now)
		snapshot.Routes = append(snapshot.Routes, RouteStatus{
			Name: r.Name(), Quota: status.Quota, Breaker: status.Breaker, OutOfCredit: status.OutOfCredit,
			Silent: status.Silent, HeldBack: status.HeldBack, Pool: r.Pool().Name(), Members: status.Members,
			QueuedInteractive: status.Queued[throttle.Interactive], QueuedBatch: status.Queued[throttle.Batch],
			WaitingFor: routeReasons[status.WaitingFor], BatchStalled: status.BatchStalled,
		})
	}
	return snapshot
}

// Tenants yields every tenant that is remembered, in no set order. No lock is
// held while the loop's body runs.
func (s *Scheduler) Tenants() iter.Seq[TenantStatus] {
	return func(yield func(TenantStatus) bool) {
		s.timer.Drain()
		s.sweeper.awaitQuietSweep()
		for t := range s.tenants.All() {
			if !yield(statusOf(t, s.timer.Now())) {
				return
			}
		}
	}
}

// Tenant returns the state of one tenant, including its budgets and rate limits. It is
// safe to show to that tenant. If the plan or a store cannot be read, Tenant returns
// the other fields along with the error.
func (s *Scheduler) Tenant(ctx context.Context, tenant string) (TenantStatus, error) {
	if err := (&Call{Tenant: tenant}).Validate(); err != nil {
		return TenantStatus{}, err
	}
	plan, err := s.Plan(ctx, tenant)
	status := TenantStatus{Name: tenant}
	if now, t := s.timer.Drain(), s.tenants.Get(tenant); t != nil {
		status = statusOf(t, now)
	}
	if err == nil && len(plan.Budgets) > 0 {
		status.Budgets, err = s.tenants.Ledger.Balances(ctx, tenant, plan.Budgets)
	}
	if limits := plan.Limits; err == nil && limits.RequestsPerMinute|limits.TokensPerMinute != 0 {
		var verdict admission.Verdict
		verdict, err = s.tenants.PreviewLimits(ctx, tenant, limits)
		status.LimitedFor = verdict.RetryAfter
	}
	return status, err
}

func statusOf(t *tenant.Tenant, now timeline.Instant) TenantStatus {
	own := t.Status(now)
	status := TenantStatus{
		Name: t.Name(), Weight: t.Weight(), Capped: len(t.Plan().Budgets) > 0, Queued: own.Waiting, Running: own.Running,
		DrainsIn: own.DrainsIn, Expired: own.Expired, RecentTokens: own.RecentTokens, Paused: own.Paused, Breaker: own.Breaker,
	}
	if j, ok := own.Oldest.(*job); ok {
		j.mu.Lock()
		status.OldestAge, status.Route = max(now.Sub(j.since), 0), j.route.Name()
		j.mu.Unlock()
		status.WaitingFor, status.RetryAfter = j.waitingFor(now)
	}
	return status
}

// waitingFor says what a job waits for and, if known, for how much longer.
func (j *job) waitingFor(now timeline.Instant) (Reason, time.Duration) {
	if reason, retryAfter := j.heldBy(now); reason != 0 {
		return reason, retryAfter
	}
	if b := j.backoff(); b != nil {
		return b.why, max(b.until.Sub(now), 0)
	}
	if j.entry.Route() != nil {
		o := new(j.Ask()).WaitingFor(j.Workers(), now)
		return routeReasons[o.Reason], o.Recheck
	}
	if j.s.tenants.HasStore() {
		return ReasonStore, 0
	}
	return ReasonProviderQuota, 0 // it is between two steps
}
