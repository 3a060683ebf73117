package statuspage

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	jsonVersion = 1
	// spendTimeout bounds all of a reply's reads of plans and stores together.
	spendTimeout = 2 * time.Second
)

// view is what the page shows, and its JSON.
type view struct {
	Version      int          `json:"version"`
	Time         time.Time    `json:"time"`
	RouteCount   int          `json:"route_count"`
	TenantCount  int          `json:"tenant_count"`
	Backlogged   int          `json:"backlogged_tenants"`
	Waiting      int          `json:"waiting_calls"`
	Unstored     int          `json:"unstored_charges"`
	LongestQueue int          `json:"longest_queue"`
	Routes       []routeView  `json:"routes"`
	Tenants      []tenantView `json:"tenants"`
	Alerts       []alertView  `json:"budget_alerts"`
	Shadow       *shadowView  `json:"shadow,omitempty"`
}

type seconds float64

func inSeconds(d time.Duration) seconds { return seconds(d.Round(time.Millisecond).Seconds()) }

type routeView struct {
	Name              string           `json:"name"`
	Limits            []limitView      `json:"limits"`
	ReserveInUse      float64          `json:"reserve_in_use"`
	InFlight          int              `json:"in_flight"`
	Concurrency       int              `json:"learned_concurrency,omitzero"`
	QueuedInteractive int              `json:"queued_interactive"`
	QueuedBatch       int              `json:"queued_batch"`
	WaitingFor        scheduler.Reason `json:"waiting_for,omitzero"`
	BatchStalled      seconds          `json:"batch_stalled_seconds"`
	PausedFor         seconds          `json:"paused_for_seconds"`
	Breaker           breaker.State    `json:"breaker"`
	OutOfCredit       bool             `json:"out_of_credit"`
	Silent            bool             `json:"silent,omitzero"`
	HeldBack          int              `json:"held_back_tenants,omitzero"`
	Pool              string           `json:"pool,omitzero"`
	Members           []string         `json:"members,omitzero"`
}

type limitView struct {
	Unit      quota.Unit `json:"unit"`
	Limit     int64      `json:"limit"`
	Remaining int64      `json:"remaining"`
	Window    seconds    `json:"window_seconds"`
}

type tenantView struct {
	Name         string           `json:"name"`
	Weight       float64          `json:"weight"`
	RecentTokens int64            `json:"recent_tokens"`
	TokenShare   float64          `json:"token_share"`
	WeightShare  float64          `json:"weight_share"`
	Queued       int              `json:"queued"`
	Running      int              `json:"running"`
	Expired      int              `json:"expired"`
	OldestAge    seconds          `json:"oldest_age_seconds"`
	DrainsIn     seconds          `json:"drains_in_seconds"`
	WaitingFor   scheduler.Reason `json:"waiting_for,omitzero"`
	Route        string           `json:"route,omitempty"`
	RetryAfter   seconds          `json:"retry_after_seconds"`
	Paused       bool             `json:"paused"`
	Breaker      breaker.State    `json:"breaker"`
	// SpentToday is nil if the plan or the store could not be read.
	SpentToday *spendcap.Money    `json:"spent_today"`
	Budgets    []spendcap.Balance `json:"budgets,omitempty"`
}

func (p *Page) view(ctx context.Context, s *scheduler.Scheduler, q query) *view {
	snapshot := s.Snapshot()
	var maxAge time.Duration
	if snapshot.Tenants > shareAbove {
		maxAge = p.refresh
	}
	c := p.ranking.get(s, p.rows, maxAge)
	v := &view{
		Version: jsonVersion, Time: snapshot.Time, RouteCount: len(snapshot.Routes), TenantCount: snapshot.Tenants,
		Backlogged: snapshot.Backlogged, Waiting: snapshot.Waiting, Unstored: snapshot.Unstored, LongestQueue: c.longestQueue,
		Routes: viewRoutes(snapshot.Routes, p.rows), Tenants: []tenantView{}, Alerts: []alertView{},
	}
	p.history.addTo(v, s.Shadow(), q.tenant, p.rows)

	ctx, cancel := context.WithTimeout(ctx, spendTimeout)
	defer cancel()
	if q.tenant != "" {
		status, err := s.Tenant(ctx, q.tenant)
		v.Tenants = append(v.Tenants, c.viewTenant(&status, spentToday(ctx, s, q.tenant, err)))
		return v
	}
	for _, status := range c.first[q.order] {
		var err error
		if status.Capped {
			var fresh scheduler.TenantStatus
			fresh, err = s.Tenant(ctx, status.Name)
			status.Budgets = fresh.Budgets
		}
		// A name that was only looked up has nothing to show.
		if spent := spentToday(ctx, s, status.Name, err); active(&status) || trouble(&status) > 0 || spent == nil || *spent != 0 {
			v.Tenants = append(v.Tenants, c.viewTenant(&status, spent))
		}
	}
	return v
}

// spentToday returns nil after an error, whose text may describe the store.
func spentToday(ctx context.Context, s *scheduler.Scheduler, tenant string, earlier error) *spendcap.Money {
	if earlier != nil || ctx.Err() != nil {
		return nil
	}
	spent, err := s.Spent(ctx, tenant)
	if err != nil {
		return nil
	}
	return &spent
}

func (c *ranking) viewTenant(t *scheduler.TenantStatus, spent *spendcap.Money) tenantView {
	v := tenantView{
		Name: t.Name, Weight: t.Weight, RecentTokens: t.RecentTokens, TokenShare: share(float64(t.RecentTokens), c.tokens),
		Queued: t.Queued, Running: t.Running, Expired: t.Expired,
		OldestAge: inSeconds(t.OldestAge), DrainsIn: inSeconds(t.DrainsIn),
		WaitingFor: t.WaitingFor, Route: t.Route, RetryAfter: inSeconds(t.RetryAfter),
		Paused: t.Paused, Breaker: t.Breaker.State, SpentToday: spent, Budgets: t.Budgets,
	}
	if active(t) {
		v.WeightShare = share(t.Weight, c.weight)
	}
	return v
}

// share is from 0 to 1.
func share(part, whole float64) float64 {
	if part <= 0 {
		return 0
	}
	return part / max(whole, part)
}

// viewRoutes lists by name the routes that are most in trouble or in use.
func viewRoutes(routes []scheduler.RouteStatus, rows int) []routeView {
	down := func(r *scheduler.RouteStatus) time.Duration { return r.Quota.PausedFor + r.Breaker.RetryAfter }
	load := func(r *scheduler.RouteStatus) int { return r.QueuedInteractive + r.QueuedBatch + r.Quota.InFlight }
	first := top[scheduler.RouteStatus]{n: rows, compare: func(a, b *scheduler.RouteStatus) int {
		return cmp.Or(cmp.Compare(down(b), down(a)), cmp.Compare(load(b), load(a)), cmp.Compare(a.Name, b.Name))
	}}
	for i := range routes {
		first.offer(&routes[i])
	}
	views := []routeView{}
	for _, r := range first.sorted() {
		v := routeView{
			Name: r.Name, Limits: []limitView{}, ReserveInUse: r.Quota.ReserveInUse, InFlight: r.Quota.InFlight,
			Concurrency:       r.Quota.Concurrency,
			QueuedInteractive: r.QueuedInteractive, QueuedBatch: r.QueuedBatch, WaitingFor: r.WaitingFor,
			BatchStalled: inSeconds(r.BatchStalled), PausedFor: inSeconds(r.Quota.PausedFor),
			Breaker: r.Breaker.State, OutOfCredit: r.OutOfCredit, Silent: r.Silent, HeldBack: r.HeldBack, Pool: r.Pool, Members: r.Members,
		}
		for _, l := range r.Quota.Limits {
			v.Limits = append(v.Limits, limitView{l.Unit, l.Limit, l.Remaining, inSeconds(l.Window)})
		}
		views = append(views, v)
	}
	slices.SortFunc(views, func(a, b routeView) int { // members follow their pool
		return cmp.Or(cmp.Compare(cmp.Or(a.Pool, a.Name), cmp.Or(b.Pool, b.Name)), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name))
	})
	return views
}
