package transport

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// settings is what a context says about the calls made under it.
type settings struct {
	tenant       string
	priority     scheduler.Priority
	route        string
	maxWait      time.Duration
	tags         map[string]string
	fallbacks    []scheduler.Target
	hasFallbacks bool
	affinity     string
	user         string
	budgets      []spendcap.Budget
	waitForLimit bool
	lastError    *lastError
}

type settingsKey struct{}

func settingsFrom(ctx context.Context) settings {
	if s, ok := ctx.Value(settingsKey{}).(*settings); ok {
		return *s
	}
	return settings{}
}

func with(ctx context.Context, change func(*settings)) context.Context {
	s := settingsFrom(ctx)
	change(&s)
	return context.WithValue(ctx, settingsKey{}, &s)
}

// WithTenant sets the tenant of the calls that are made with the returned context.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return with(ctx, func(s *settings) { s.tenant = tenant })
}

// WithUser sets the user, inside the tenant, who makes the calls, as scheduler.Call.User
// does.
func WithUser(ctx context.Context, user string) context.Context {
	return with(ctx, func(s *settings) { s.user = user })
}

// WithBudgets adds budgets that the calls must fit, as scheduler.Call.Budgets does.
// Budgets that are already on the context stay, unless a new one has the same name and
// period.
//
// A request fails if its context has both budgets and a permit, because the permit's
// call has already been admitted. Put the budgets in that Call instead. A job in a
// scheduler.Queue likewise has only the budgets of its Call.
func WithBudgets(ctx context.Context, budgets ...spendcap.Budget) context.Context {
	return with(ctx, func(s *settings) {
		kept := slices.DeleteFunc(slices.Clone(s.budgets), func(old spendcap.Budget) bool {
			return slices.ContainsFunc(budgets, func(b spendcap.Budget) bool { return b.Shared == old.Shared && b.Period == old.Period })
		})
		s.budgets = slices.Concat(kept, budgets)
	})
}

var errBudgetsUnderPermit = fmt.Errorf("%w: transport.WithBudgets is used under a permit that is already held; set Call.Budgets instead",
	scheduler.ErrInvalidCall)

// WithWaitForLimit makes interactive calls wait for their tenant's or user's rate limit
// instead of being refused, as scheduler.Call.WaitForLimit does. [WithMaxWait] bounds
// the wait.
func WithWaitForLimit(ctx context.Context) context.Context {
	return with(ctx, func(s *settings) { s.waitForLimit = true })
}

// WithPriority sets the calls' priority, which is otherwise scheduler.Interactive.
func WithPriority(ctx context.Context, p scheduler.Priority) context.Context {
	return with(ctx, func(s *settings) { s.priority = p })
}

// WithRoute names the quota that the calls use, as scheduler.Call.Route does.
func WithRoute(ctx context.Context, route string) context.Context {
	return with(ctx, func(s *settings) { s.route = route })
}

// WithAffinity makes a tenant's calls with the same key prefer one member of a pool, as
// scheduler.Call.Affinity does. Without it, the request's prompt_cache_key is used.
func WithAffinity(ctx context.Context, key string) context.Context {
	return with(ctx, func(s *settings) { s.affinity = key })
}

// WithMaxWait bounds how long a call waits to start, as scheduler.Call.MaxWait does.
func WithMaxWait(ctx context.Context, d time.Duration) context.Context {
	return with(ctx, func(s *settings) { s.maxWait = d })
}

// WithFallbacks lists where the calls may go when their route cannot serve them.
// It replaces what the Fallbacks option says; with no targets, calls stay on
// their route.
func WithFallbacks(ctx context.Context, targets ...scheduler.Target) context.Context {
	return with(ctx, func(s *settings) { s.fallbacks, s.hasFallbacks = slices.Clone(targets), true })
}

// WithTags adds tags to the calls' usage records. Tags already on the context
// stay, unless they have the same key.
func WithTags(ctx context.Context, tags map[string]string) context.Context {
	return with(ctx, func(s *settings) {
		merged := make(map[string]string, len(s.tags)+len(tags))
		maps.Copy(merged, s.tags)
		maps.Copy(merged, tags)
		s.tags = merged
	})
}
