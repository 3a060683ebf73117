package prom

import "github.com/llmsched/llmsched/scheduler"

const (
	priorities = 2
	// maxEnum leaves room for the reasons and classes of later releases.
	maxEnum = 64
)

// Counts hold no pointers, so that a scrape copies them and lets the hook go on.
type (
	byReason [maxEnum]float64

	totalCounts struct {
		refused                          [priorities]byReason
		expired                          byReason
		storeFailures, planFailures      float64
		budgetAlerts, budgetReadFailures float64
	}
	tenantCounts struct {
		tokens                           [priorities]float64
		spend, expired                   float64
		refused, wouldRefuse, wouldDelay byReason
	}
	routeCounts struct {
		started                                         [priorities]float64
		failed                                          [maxEnum]float64 // by class
		succeeded, timeouts, retries, fallbacks, pauses float64
	}
	modelCounts struct {
		tokens            [len(tokenKinds)]float64
		spend, unreported float64
		input, output     estimateCounts
	}
	estimateCounts struct{ reserved, over, under float64 }
)

var tokenKinds = [...]string{"input", "cache_read", "cache_write", "output"}

func (c *estimateCounts) add(estimate, used int64) {
	c.reserved += float64(estimate)
	c.over += float64(max(estimate-used, 0))
	c.under += float64(max(used-estimate, 0))
}

func (c *Collector) collectCounts(out scrape, revising, shadow bool) {
	c.mu.Lock()
	totals, tenants, models, routes := c.totals, c.tenants.read(revising), c.models.read(revising), c.routes.read(revising)
	c.mu.Unlock()

	totals.collect(out)
	for label, counts := range tenants {
		counts.collect(out, label, shadow)
	}
	for label, counts := range models {
		counts.collect(out, label)
	}
	for label, counts := range routes {
		counts.collect(out, label)
	}
}

// collect puts a sample for each reason, which is the last label. A counter that
// first appears above zero shows no rise, so zeros are worth their series where an
// alert or a report needs every count.
func (counts *byReason) collect(out scrape, m *metric, zeros bool, labels ...string) {
	for i, n := range counts {
		if reason := scheduler.Reason(i); n > 0 || zeros && reason > 0 && reason <= scheduler.ReasonClosed {
			out.put(m, n, append(labels, reason.String())...)
		}
	}
}

func (c *totalCounts) collect(out scrape) {
	for p := range scheduler.Priority(priorities) {
		c.refused[p].collect(out, refusals, true, p.String())
	}
	c.expired.collect(out, expiries, true)
	out.put(storeFailures, c.storeFailures)
	out.put(planFailures, c.planFailures)
	out.put(budgetAlerts, c.budgetAlerts)
	out.put(budgetReadFailures, c.budgetReadFailures)
}

func (c *tenantCounts) collect(out scrape, tenant string, shadow bool) {
	for p := range scheduler.Priority(priorities) {
		out.put(tenantTokens, c.tokens[p], tenant, p.String())
	}
	out.put(tenantSpend, c.spend, tenant)
	out.put(tenantExpiries, c.expired, tenant)
	c.refused.collect(out, tenantRefusals, false, tenant)
	c.wouldRefuse.collect(out, shadowRefusals, shadow, tenant)
	c.wouldDelay.collect(out, shadowDelays, shadow, tenant)
}

func (c *routeCounts) collect(out scrape, route string) {
	for p := range scheduler.Priority(priorities) {
		out.put(routeStarted, c.started[p], route, p.String())
	}
	out.put(routeFinished, c.succeeded, route, "ok")
	for i, n := range c.failed {
		if class := scheduler.Class(i); n > 0 || class <= scheduler.ClassCancelled {
			out.put(routeFinished, n, route, class.String())
		}
	}
	out.put(routeTimeouts, c.timeouts, route)
	out.put(routeRetries, c.retries, route)
	out.put(routeFallbacks, c.fallbacks, route)
	out.put(routePauses, c.pauses, route)
}

func (c *modelCounts) collect(out scrape, model string) {
	for i, kind := range tokenKinds {
		out.put(modelTokens, c.tokens[i], model, kind)
	}
	out.put(modelSpend, c.spend, model)
	out.put(modelUnreported, c.unreported, model)
	for kind, estimates := range map[string]estimateCounts{"input": c.input, "output": c.output} {
		out.put(modelEstimate, estimates.reserved, model, kind)
		out.put(modelError, estimates.over, model, kind, "over")
		out.put(modelError, estimates.under, model, kind, "under")
	}
}
