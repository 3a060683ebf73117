package otelsched

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"weak"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/quota"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/throttle"
)

type gauge struct {
	name, unit, description string
	// worst makes routes that share an attribute value show their highest figure, not their sum.
	worst bool
}

var (
	shadowMode        = &gauge{"llmsched.shadow_mode", "1", "1 if the scheduler only reports what it would refuse or delay.", false}
	knownTenants      = &gauge{"llmsched.tenants", "{tenant}", "Tenants that the scheduler remembers.", false}
	backloggedTenants = &gauge{"llmsched.tenants.backlogged", "{tenant}", "Tenants with a waiting call.", false}
	unstoredCharges   = &gauge{"llmsched.store.backlog", "{charge}", "Charges and cancellations that wait for the store.", false}

	routeQueued      = &gauge{"llmsched.route.queued", "{call}", "Calls in the route's queues.", false}
	routeInFlight    = &gauge{"llmsched.route.in_flight", "{call}", "Calls that have started and not ended.", false}
	routeBlocked     = &gauge{"llmsched.route.blocked", "{route}", "Routes whose next call cannot start, by reason.", false}
	routeStalled     = &gauge{"llmsched.route.batch_stalled", "s", "Time for which batch jobs have been queued without one starting.", true}
	routeLimit       = &gauge{"llmsched.route.quota.limit", "{unit}", "The provider's tightest limit in each unit.", false}
	routeRemaining   = &gauge{"llmsched.route.quota.remaining", "{unit}", "What is left of that limit.", false}
	routeWindow      = &gauge{"llmsched.route.quota.window", "s", "Time in which the whole of that limit comes back.", true}
	routeReserve     = &gauge{"llmsched.route.reserve_used", "1", "Share of the interactive reserve that is in use.", true}
	routePause       = &gauge{"llmsched.route.pause_remaining", "s", "What is left of the pause that the provider asked for.", true}
	routeBreaker     = &gauge{"llmsched.route.breaker", "{route}", "Routes whose breaker is in this state.", false}
	routeOutOfCredit = &gauge{"llmsched.route.out_of_credit", "{route}", "Routes whose breaker opened on a billing error.", false}
	routeHeldBack    = &gauge{"llmsched.route.held_back", "{tenant}", "Tenants that their own failures keep off the route.", false}
	routeSilent      = &gauge{"llmsched.route.silent", "{route}", "Routes that have stopped answering.", false}
	poolMembers      = &gauge{"llmsched.pool.members", "{route}", "1 for each member of a pool.", false}

	gauges = []*gauge{
		shadowMode, knownTenants, backloggedTenants, unstoredCharges, routeQueued, routeInFlight, routeBlocked, routeStalled, routeLimit,
		routeRemaining, routeWindow, routeReserve, routePause, routeBreaker, routeOutOfCredit, routeHeldBack, routeSilent, poolMembers,
	}
)

// observe reports the state of s at each collection, for as long as anyone has s.
func (m *metrics) observe(s *scheduler.Scheduler) (err error) {
	m.scheduler.Store(new(weak.Make(s)))
	instruments := map[*gauge]metric.Float64ObservableGauge{}
	var all []metric.Observable
	for _, g := range gauges {
		instrument, failed := m.meter.Float64ObservableGauge(g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description))
		instruments[g], all, err = instrument, append(all, instrument), errors.Join(err, failed)
	}
	if err != nil {
		return err
	}
	registration, err := m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for series, value := range m.read() {
			o.ObserveFloat64(instruments[series.gauge], value, m.with(slices.DeleteFunc(series.attributes[:], isUnset)...))
		}
		return nil
	}, all...)
	if err == nil {
		runtime.AddCleanup(s, func(r metric.Registration) { _ = r.Unregister() }, registration)
	}
	return err
}

func isUnset(kv attribute.KeyValue) bool { return kv.Key == "" }

type series struct {
	gauge      *gauge
	attributes [2]attribute.KeyValue
}

type readings map[series]float64

func (r readings) put(g *gauge, value float64, attributes ...attribute.KeyValue) {
	at := series{gauge: g}
	if copy(at.attributes[:], attributes); g.worst {
		r[at] = max(r[at], value)
	} else {
		r[at] += value
	}
}

func (m *metrics) read() readings {
	s, r := m.current(), readings{}
	if s == nil {
		return nil
	}
	state := s.Snapshot()
	r.put(shadowMode, oneIf(s.Shadow()))
	r.put(knownTenants, float64(state.Tenants))
	r.put(backloggedTenants, float64(state.Backlogged))
	r.put(unstoredCharges, float64(state.Unstored))
	for i := range state.Routes {
		status := &state.Routes[i]
		route := m.route(status.Name)
		if r.putRoute(status, route); status.Pool != "" {
			r.put(poolMembers, 1, route, poolKey.String(text(status.Pool)))
		}
	}
	return r
}

func (r readings) putRoute(s *scheduler.RouteStatus, route attribute.KeyValue) {
	r.put(routeQueued, float64(s.QueuedInteractive), route, priorityKey.String(scheduler.Interactive.String()))
	r.put(routeQueued, float64(s.QueuedBatch), route, priorityKey.String(scheduler.Batch.String()))
	if s.Members == nil { // or a sum over routes would count a pool's calls twice
		r.put(routeInFlight, float64(s.Quota.InFlight), route)
	}
	if s.WaitingFor != 0 {
		r.put(routeBlocked, 1, route, reasonKey.String(s.WaitingFor.String()))
	}
	r.put(routeStalled, s.BatchStalled.Seconds(), route)
	r.put(routeReserve, s.Quota.ReserveInUse, route)
	r.put(routePause, s.Quota.PausedFor.Seconds(), route)
	r.put(routeOutOfCredit, oneIf(s.OutOfCredit), route)
	r.put(routeHeldBack, float64(s.HeldBack), route)
	r.put(routeSilent, oneIf(s.Silent), route)

	current := s.Breaker.State
	if current == breaker.Open && s.Breaker.RetryAfter <= 0 {
		current = breaker.HalfOpen
	}
	for _, state := range []breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen} {
		r.put(routeBreaker, oneIf(state == current), route, breakerStateKey.String(state.String()))
	}

	tightest := map[quota.Unit]throttle.LimitStatus{}
	for _, limit := range s.Quota.Limits {
		if held, ok := tightest[limit.Unit]; !ok || shareLeft(limit) < shareLeft(held) {
			tightest[limit.Unit] = limit
		}
	}
	for _, limit := range tightest {
		unit := unitKey.String(limit.Unit.String())
		r.put(routeLimit, float64(limit.Limit), route, unit)
		r.put(routeRemaining, float64(limit.Remaining), route, unit)
		r.put(routeWindow, limit.Window.Seconds(), route, unit)
	}
}

func shareLeft(l throttle.LimitStatus) float64 {
	return float64(l.Remaining) / float64(max(l.Limit, 1))
}

func oneIf(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
