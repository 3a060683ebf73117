package prom

import "github.com/prometheus/client_golang/prometheus"

// The names and labels of metrics are API: testdata/metrics.txt holds them still.
var (
	shadowMode        = gauge("shadow_mode", "1 if the scheduler only reports what it would refuse or delay.")
	knownTenants      = gauge("tenants", "Tenants that the scheduler remembers.")
	backloggedTenants = gauge("backlogged_tenants", "Tenants with a waiting call.")
	unstoredCharges   = gauge("store_backlog_charges", "Charges and cancellations that wait for the store.")
	storeFailures     = counter("store_failures_total", "Operations on a store that failed or timed out.")
	planFailures      = counter("plan_failures_total", "Loads of a plan that failed.")
	refusals          = counter("refusals_total", "Calls that were refused, expired or given back.", "priority", "reason")
	expiries          = counter("expired_jobs_total", "Batch jobs that met their deadline, by what they waited for.", "reason")

	routeQueued      = gauge("route_queued_calls", "Calls in the route's queues.", "route", "priority")
	routeInFlight    = gauge("route_in_flight_calls", "Calls that have started and not ended.", "route")
	routeConcurrency = gauge("route_learned_concurrency", "Calls in flight at which batch work waits, on a server that was seen to queue; otherwise 0.", "route")
	routeBlocked     = gauge("route_blocked", "Routes whose next call cannot start, by reason.", "route", "reason")
	routeStalled     = gauge("route_batch_stalled_seconds", "Time for which batch jobs have been queued without one starting.", "route")
	routeLimit       = gauge("route_quota_limit", "The provider's tightest limit in each unit.", "route", "unit")
	routeRemaining   = gauge("route_quota_remaining", "What is left of that limit.", "route", "unit")
	routeWindow      = gauge("route_quota_window_seconds", "Time in which the whole of that limit comes back.", "route", "unit")
	routeReserve     = gauge("route_reserve_used_ratio", "Share of the interactive reserve that is in use.", "route")
	routePause       = gauge("route_pause_remaining_seconds", "What is left of the pause that the provider asked for.", "route")
	routeBreaker     = gauge("route_breaker_state", "Routes whose breaker is in this state.", "route", "state")
	routeOutOfCredit = gauge("route_out_of_credit", "Routes whose breaker opened on a billing error.", "route")
	routeHeldBack    = gauge("route_held_back_tenants", "Tenants that their own failures keep off the route.", "route")
	routeSilent      = gauge("route_silent", "Routes that have stopped answering.", "route")
	poolMembers      = gauge("pool_members", "1 for each member of a pool.", "pool", "route")
	routeStarted     = counter("route_calls_started_total", "Attempts that were given a permit.", "route", "priority")
	routeFinished    = counter("route_calls_finished_total", "Attempts that ended, as ok or by class of failure. A 429 is rate_limit.", "route", "outcome")
	routeTimeouts    = counter("route_timeouts_total", "Permits that outlived the tenant's timeout.", "route")
	routeRetries     = counter("route_retries_total", "Failed attempts that were followed by another.", "route")
	routeFallbacks   = counter("route_fallbacks_total", "Calls that moved to this route from another.", "route")
	routePauses      = counter("route_pauses_total", "Times that a pause began or grew.", "route")

	tenantQueued      = gauge("tenant_queued_calls", "The tenant's waiting calls.", "tenant")
	tenantInFlight    = gauge("tenant_in_flight_calls", "The tenant's open permits.", "tenant")
	tenantOldest      = gauge("tenant_oldest_wait_seconds", "Age of the tenant's oldest waiting call.", "tenant")
	tenantBlocked     = gauge("tenant_blocked", "Tenants whose oldest call waits for this reason.", "tenant", "reason")
	tenantPaused      = gauge("tenant_paused", "Tenants that an operator has paused.", "tenant")
	tenantBreaker     = gauge("tenant_breaker_state", "Tenants whose breaker is in this state.", "tenant", "state")
	tenantTokenShare  = gauge("tenant_token_share_ratio", "The tenant's share of the last minute's tokens.", "tenant")
	tenantWeightShare = gauge("tenant_weight_share_ratio", "The tenant's share of the weight of those active in the last minute.", "tenant")
	tenantTokens      = counter("tenant_tokens_total", "Tokens charged to the tenant.", "tenant", "priority")
	tenantSpend       = counter("tenant_spend_total", "Cost of the tenant's calls, in the currency of the prices.", "tenant")
	tenantRefusals    = counter("tenant_refusals_total", "The tenant's calls that were refused, expired or given back.", "tenant", "reason")
	tenantExpiries    = counter("tenant_expired_jobs_total", "The tenant's batch jobs that met their deadline.", "tenant")
	shadowRefusals    = counter("shadow_refusals_total", "Calls that would have been refused but for shadow mode.", "tenant", "reason")
	shadowDelays      = counter("shadow_delays_total", "Calls that would have waited but for shadow mode.", "tenant", "reason")

	budgetSpent        = gauge("budget_spent", "Settled spend in the budget's period, in the currency of the prices.", budgetLabels...)
	budgetCap          = gauge("budget_cap", "The budget's cap, in the currency of the prices.", budgetLabels...)
	budgetUsed         = gauge("budget_used_ratio", "Settled spend as a share of the cap, if that is above 0.", budgetLabels...)
	budgetAlerts       = counter("budget_alerts_total", "Times that a budget passed one of its thresholds.")
	budgetReadFailures = counter("budget_read_failures_total", "Times that a scrape could not read a tenant's budgets.")

	modelTokens     = counter("model_tokens_total", "Tokens charged, by kind.", "model", "kind")
	modelSpend      = counter("model_spend_total", "Cost of the model's calls, in the currency of the prices.", "model")
	modelUnreported = counter("model_unreported_calls_total", "Attempts charged an estimate for want of reported usage.", "model")
	modelEstimate   = counter("model_estimate_tokens_total", "Tokens reserved by successful attempts with reported usage.", "model", "kind")
	modelError      = counter("model_estimate_error_tokens_total", "Tokens by which those estimates were over or under real usage.", "model", "kind", "direction")

	budgetLabels = []string{"tenant", "shared", "period", "enforced"}

	waitHistogram = prometheus.HistogramOpts{
		Name: prefix + "wait_seconds", Help: "Time that a call had waited when an attempt started.",
		Buckets: []float64{.001, .01, .05, .1, .25, .5, 1, 2, 5, 15, 60, 300, 900, 3600},
	}
	durationHistogram = prometheus.HistogramOpts{
		Name: prefix + "call_duration_seconds", Help: "Time from the start of an attempt to its end.",
		Buckets: []float64{.1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600},
	}
)

const prefix = "llmsched_"

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// catalogue lists the metrics above. It does not change after initialization.
var catalogue []*metric

func gauge(name, help string, labels ...string) *metric {
	return define(prometheus.GaugeValue, name, help, labels)
}

func counter(name, help string, labels ...string) *metric {
	return define(prometheus.CounterValue, name, help, labels)
}

func define(kind prometheus.ValueType, name, help string, labels []string) *metric {
	m := &metric{prometheus.NewDesc(prefix+name, help, labels, nil), kind}
	catalogue = append(catalogue, m)
	return m
}
