package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// unmeteredModel is the model on record for calls whose cost cannot be read, so
// that they show in totals and never take a real model's price.
const unmeteredModel = "unmetered"

// unmeteredRoute gives each unmetered endpoint a route of its own, so that they fail one
// by one, unless the call has been given a route or they have been given one to share.
func (x *exchange) unmeteredRoute(ctx context.Context, s settings) string {
	endpoint := fmt.Sprintf("%s/%.100s/%.100s", unmeteredModel, strings.ToLower(x.req.URL.Host), resourceOf(x.req.URL.Path))
	if x.keyRoutes != "" {
		return x.keyRoutes + endpoint
	}
	if s.route != "" || x.transport.scheduler.Configured(unmeteredModel) {
		return s.route
	}
	if plan, _ := x.transport.scheduler.Plan(ctx, s.tenant); plan.Route != "" {
		return "" // an error is reported in a moment
	}
	return endpoint
}

// resourceOf returns a path without the parts that may be IDs, or secrets.
func resourceOf(path string) string {
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == ':' })
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool {
		return len(part) > 20 || strings.ContainsFunc(part, func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') })
	}), "/")
}

// allowUnmetered refuses a tenant whose cap the call would escape.
func (x *exchange) allowUnmetered(ctx context.Context, call *scheduler.Call) error {
	if x.shadow {
		return nil
	}
	plan, err := x.transport.scheduler.Plan(ctx, call.Tenant)
	if err != nil {
		return err
	}
	capped := slices.ContainsFunc(slices.Concat(plan.Budgets, call.Budgets), func(b spendcap.Budget) bool { return !b.AlertOnly })
	if !capped || call.OwnKey && plan.OwnKeyFree {
		return nil
	}
	why := "its endpoint does not report its cost in a known form"
	if x.endpoint.Kind != wire.Unmetered {
		why = wire.ErrNotJSON.Error()
	} else if strings.Contains(strings.ToLower(resourceOf(x.req.URL.Path)), "batch") {
		why = "a provider's batch is billed after its request has ended; module contrib/batchapi runs one within a cap"
	}
	return x.refuse(call.Tenant, scheduler.ReasonUnpriced, fmt.Errorf("%w: %s", ErrUnmetered, why))
}

// ErrUnmetered matches the refusal of a call whose cost the transport cannot read, for a
// tenant that has a cap. The refusal matches scheduler.ErrUnpriced too.
var ErrUnmetered = errors.New("the request's cost cannot be metered")
