package prom

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/throttle"
)

// groups gathers state by label value. Under "other", amounts are summed and of
// times and ratios the worst stands, so that an alert sees a quiet name's trouble too.
type groups[T any] struct {
	named  map[string]*T
	others T
}

func newGroups[T any](names []string) *groups[T] {
	g := &groups[T]{named: make(map[string]*T, len(names))}
	for _, name := range names {
		g.named[name] = new(T)
	}
	return g
}

func (g *groups[T]) of(name string) *T { return cmp.Or(g.named[name], &g.others) }

func (g *groups[T]) label(name string) string {
	if g.named[name] == nil {
		return other
	}
	return labelOf(name)
}

func (g *groups[T]) all(yield func(label string, state *T) bool) {
	for name, state := range g.named {
		if !yield(labelOf(name), state) {
			return
		}
	}
	yield(other, &g.others)
}

type breakerStates struct{ closed, open, halfOpen float64 }

func (b *breakerStates) add(status breaker.Status) {
	switch {
	case status.State == breaker.Closed:
		b.closed++
	case status.State == breaker.Open && status.RetryAfter > 0:
		b.open++
	default:
		b.halfOpen++
	}
}

func (b *breakerStates) collect(out scrape, m *metric, label string) {
	out.put(m, b.closed, label, breaker.Closed.String())
	out.put(m, b.open, label, breaker.Open.String())
	out.put(m, b.halfOpen, label, breaker.HalfOpen.String())
}

type routeState struct {
	heldBack, silent               float64
	queued                         [priorities]float64
	inFlight, reserve, outOfCredit float64
	concurrency                    float64
	stalled, pause                 time.Duration
	blocked                        byReason
	breakers                       breakerStates
	tightest                       map[quota.Unit]throttle.LimitStatus
}

func (c *Collector) collectRoutes(out scrape, routes []scheduler.RouteStatus, revising bool) {
	for i := range routes {
		r := &routes[i]
		// A configured route takes a free seat before its first call.
		c.mu.Lock()
		c.routes.note(r.Name, oneIf(revising)*float64(r.QueuedInteractive+r.QueuedBatch))
		c.mu.Unlock()
	}
	c.mu.Lock()
	states := newGroups[routeState](c.routes.names())
	c.mu.Unlock()

	members := make(map[[2]string]float64)
	for i := range routes {
		r := &routes[i]
		if states.of(r.Name).add(r); r.Pool != "" {
			members[[2]string{states.label(r.Pool), states.label(r.Name)}]++
		}
	}
	for labels, n := range members {
		out.put(poolMembers, n, labels[:]...)
	}
	for label, state := range states.all {
		state.collect(out, label)
	}
}

func (s *routeState) add(r *scheduler.RouteStatus) {
	s.queued[scheduler.Interactive] += float64(r.QueuedInteractive)
	s.queued[scheduler.Batch] += float64(r.QueuedBatch)
	if r.Members == nil { // or a sum over routes would count a pool's calls twice
		s.inFlight += float64(r.Quota.InFlight)
		s.concurrency += float64(r.Quota.Concurrency)
	}
	s.heldBack += float64(r.HeldBack)
	s.silent += oneIf(r.Silent)
	s.outOfCredit += oneIf(r.OutOfCredit)
	s.reserve = max(s.reserve, r.Quota.ReserveInUse)
	s.stalled, s.pause = max(s.stalled, r.BatchStalled), max(s.pause, r.Quota.PausedFor)
	s.blocked[r.WaitingFor%maxEnum] += oneIf(r.WaitingFor != 0)
	s.breakers.add(r.Breaker)
	if s.tightest == nil {
		s.tightest = make(map[quota.Unit]throttle.LimitStatus)
	}
	// A window is learned and can drift, so it makes no label.
	for _, limit := range r.Quota.Limits {
		if held, ok := s.tightest[limit.Unit]; !ok || shareLeft(limit) < shareLeft(held) {
			s.tightest[limit.Unit] = limit
		}
	}
}

func shareLeft(l throttle.LimitStatus) float64 {
	return float64(l.Remaining) / float64(max(l.Limit, 1))
}

func (s *routeState) collect(out scrape, route string) {
	for p := range scheduler.Priority(priorities) {
		out.put(routeQueued, s.queued[p], route, p.String())
	}
	out.put(routeInFlight, s.inFlight, route)
	out.put(routeConcurrency, s.concurrency, route)
	out.put(routeOutOfCredit, s.outOfCredit, route)
	out.put(routeHeldBack, s.heldBack, route)
	out.put(routeSilent, s.silent, route)
	out.put(routeReserve, s.reserve, route)
	out.put(routeStalled, s.stalled.Seconds(), route)
	out.put(routePause, s.pause.Seconds(), route)
	s.blocked.collect(out, routeBlocked, false, route)
	s.breakers.collect(out, routeBreaker, route)
	for unit, limit := range s.tightest {
		out.put(routeLimit, float64(limit.Limit), route, unit.String())
		out.put(routeRemaining, float64(limit.Remaining), route, unit.String())
		out.put(routeWindow, limit.Window.Seconds(), route, unit.String())
	}
}

type tenantState struct {
	queued, inFlight, paused float64
	tokens, activeWeight     float64
	oldest                   time.Duration
	blocked                  byReason
	breakers                 breakerStates
}

// collectTenants returns the tenants whose budgets are to be read.
func (c *Collector) collectTenants(out scrape, s *scheduler.Scheduler, revising bool) (capped cappedTenants) {
	c.mu.Lock()
	states := newGroups[tenantState](c.tenants.names())
	c.mu.Unlock()

	for t := range s.Tenants() {
		state := states.of(t.Name)
		state.add(&t)
		if t.Capped && state != &states.others {
			capped.named = append(capped.named, t.Name)
		} else if t.Capped && t.RecentTokens > 0 {
			capped.offer(t.Name)
		}
		// A starved tenant causes no events, and is the one to name.
		if revising && t.Queued > 0 {
			c.mu.Lock()
			c.tenants.note(t.Name, float64(t.Queued))
			c.mu.Unlock()
		}
	}
	var tokens, weight float64
	for _, state := range states.all {
		tokens, weight = tokens+state.tokens, weight+state.activeWeight
	}
	for label, state := range states.all {
		state.collect(out, label)
		out.put(tenantTokenShare, state.tokens/cmp.Or(tokens, 1), label)
		out.put(tenantWeightShare, state.activeWeight/cmp.Or(weight, 1), label)
	}
	return capped
}

func (s *tenantState) add(t *scheduler.TenantStatus) {
	s.queued += float64(t.Queued)
	s.inFlight += float64(t.Running)
	s.paused += oneIf(t.Paused)
	s.tokens += float64(t.RecentTokens)
	s.activeWeight += t.Weight * oneIf(t.RecentTokens > 0 || t.Queued > 0 || t.Running > 0)
	s.oldest = max(s.oldest, t.OldestAge)
	s.blocked[t.WaitingFor%maxEnum] += oneIf(t.WaitingFor != 0)
	s.breakers.add(t.Breaker)
}

func (s *tenantState) collect(out scrape, tenant string) {
	out.put(tenantQueued, s.queued, tenant)
	out.put(tenantInFlight, s.inFlight, tenant)
	out.put(tenantPaused, s.paused, tenant)
	out.put(tenantOldest, s.oldest.Seconds(), tenant)
	s.blocked.collect(out, tenantBlocked, false, tenant)
	s.breakers.collect(out, tenantBreaker, tenant)
}

// cappedTenants are those with a label and a budget, and a random sample of the
// other active tenants that have a budget.
type cappedTenants struct {
	named, sample []string
	offered       int
}

func (c *cappedTenants) offer(name string) {
	if c.offered++; len(c.sample) < sampleSize {
		c.sample = append(c.sample, name)
	} else if i := rand.IntN(c.offered); i < sampleSize {
		c.sample[i] = name
	}
}
