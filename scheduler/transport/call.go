package transport

import (
	"cmp"
	"context"

	"github.com/llmsched/llmsched/scheduler"
)

// pricedAs returns the model that a name on the wire stands for.
func (o *options) pricedAs(name string) string { return cmp.Or(o.deployments[name], name) }

// describe returns the call to put to the scheduler.
func (x *exchange) describe(ctx context.Context, s settings) (scheduler.Call, error) {
	t := x.transport
	call := scheduler.Call{
		Tenant: s.tenant, Priority: s.priority, Route: s.route, MaxWait: s.maxWait, Tags: s.tags, Observed: true,
		User: s.user, Budgets: s.budgets, WaitForLimit: s.waitForLimit, OwnKey: x.keyRoutes != "",
		Model: unmeteredModel, Input: x.input, MaxOutput: x.maxOutput, NoOutput: x.maxOutput == 0,
	}
	if !x.metered {
		call.Route = x.unmeteredRoute(ctx, s)
		return call, x.allowUnmetered(ctx, &call)
	}
	call.Affinity, call.Stateful = cmp.Or(s.affinity, x.request.CacheKey), x.request.Stateful || x.endpoint.Creates

	x.first = scheduler.Target{Model: x.model, Route: s.route}
	if x.fallbacks = s.fallbacks; !s.hasFallbacks {
		x.fallbacks = t.options.fallbacks[x.model]
	}
	if x.keyRoutes != "" {
		x.useKeyRoutes(&call)
		call.Bill = x.reservation()
		return call, nil
	}
	if s.route == "" && (t.options.routes.rename.Load() || t.sharedModels[t.options.pricedAs(x.model)]) {
		// The route decides the price here, and the tenant may be pinned to one.
		// If the plan cannot be had, the scheduler is about to say so.
		if plan, err := t.scheduler.Plan(ctx, s.tenant); err == nil {
			x.first.Route = plan.Route
		}
	}
	// A route that only the model implies is left for the scheduler to find: naming
	// it here would let the call into a dedicated one.
	if d := t.options.routes.get(x.first.Route); d != nil && d.model != "" && !x.shadow {
		x.first.Model = d.model
	}
	first := x.resolve(x.first)
	call.Model, call.Route, call.Bill = first.Model, first.Route, x.reservation()
	if len(x.fallbacks) > 0 && !x.shadow {
		call.Fallbacks = make([]scheduler.Target, len(x.fallbacks))
		for i, target := range x.fallbacks {
			call.Fallbacks[i] = x.resolve(target)
		}
	}
	return call, nil
}

// nameAt returns the model or deployment that a target stands for.
func (x *exchange) nameAt(target scheduler.Target) string {
	if d := x.transport.options.routes.get(target.Route); d != nil {
		return cmp.Or(target.Model, d.model, x.model)
	}
	return cmp.Or(target.Model, x.model)
}

// resolve turns a target that may name a deployment into one that names a model.
func (x *exchange) resolve(target scheduler.Target) scheduler.Target {
	name := x.nameAt(target)
	target.Model = x.transport.options.pricedAs(name)
	if target.Route == "" && target.Model != name && x.transport.sharedModels[target.Model] {
		target.Route = name
	}
	return target
}

// nameFor undoes resolve: it returns the name to send for the permit's target.
func (x *exchange) nameFor(permit *scheduler.Permit) string {
	if x.first == (scheduler.Target{}) || x.shadow {
		return x.model // the permit is not the transport's, or changes nothing
	}
	name, found := permit.Model(), false // a pool's member may have a model of its own
	for _, target := range append([]scheduler.Target{x.first}, x.fallbacks...) {
		switch resolved := x.resolve(target); {
		case resolved.Model != permit.Model():
		case resolved.Route == permit.Route():
			return x.nameAt(target)
		case !found && x.transport.options.routes.get(resolved.Route) == nil:
			name, found = x.nameAt(target), true
		}
	}
	return name
}

// refuse reports a refusal of the transport's own and returns it, or nil in shadow mode.
func (x *exchange) refuse(tenant string, reason scheduler.Reason, cause error) error {
	refusal := &scheduler.Refusal{Tenant: tenant, Reason: reason, Cause: cause}
	x.transport.scheduler.ReportRefusal(x.req.Context(), refusal)
	if x.shadow {
		return nil
	}
	return refusal
}
