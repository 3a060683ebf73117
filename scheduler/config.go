package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/spendcap"
	"github.com/llmsched/llmsched/throttle"
)

// Values for Config.Reserve, Route.Reserve and Scheduler.SetReserve.
const (
	DefaultReserve = throttle.DefaultReserve
	NoReserve      = throttle.NoReserve
)

// Config configures a Scheduler. The zero value works: tenants are equal and
// uncapped, and each model's quota is learned from the provider's replies.
type Config struct {
	// Clock is the source of time. Nil means the system clock.
	Clock clock.Clock

	// Plan returns a tenant's weight, ceilings and budgets. Nil gives everyone
	// the zero Plan. It runs on a goroutine of its own, for one call per tenant
	// at a time, unless an earlier one has outlived PlanTimeout. When it fails the
	// last good plan stands; a tenant with none is refused.
	Plan func(ctx context.Context, tenant string) (Plan, error)
	// PlanTTL is the time within which a changed plan takes effect. Zero means
	// 1 minute. See also Scheduler.Reload.
	PlanTTL time.Duration
	// PlanTimeout bounds a call of Plan, in wall time. Zero means 5 s.
	PlanTimeout time.Duration

	// TurnCost says what a turn cost, in any unit that is the same for all calls: tenants
	// and users then share that, by their weights. Nil means tokens. It runs as OnEvent
	// does, when an attempt ends. After a panic, or a result below 0 or above 2^56, the
	// turn costs its tokens and there is an EventTurnCostFailed.
	TurnCost func(Turn) int64

	// Prices are by model. A capped tenant cannot call a model with no price.
	Prices spendcap.Prices
	// FallbackPrice, if set, prices the models that Prices lacks.
	FallbackPrice *spendcap.Price
	// Location is where budgets' days begin. Nil means UTC.
	Location *time.Location
	// Retention is how long totals are kept in memory when there is no store.
	// Zero means 62 days.
	Retention time.Duration
	// DefaultMaxOutput is reserved for a call that states no output limit. Zero
	// means 1,024 tokens.
	DefaultMaxOutput int64

	// MaxInFlight is the number of slots on each route. Zero means no ceiling,
	// except that batch calls get one if the server is seen to queue.
	MaxInFlight int
	// IgnoreLatency turns that learning off on every route.
	IgnoreLatency bool
	// Reserve is the share of each route's quota and slots that batch calls
	// leave for interactive ones. Zero means DefaultReserve; for none, use NoReserve.
	Reserve float64
	// Routes configures routes by name. A model that no route lists has a route
	// of its own, named after it. Routes need not be listed to be used.
	Routes map[string]Route

	// TenantBreaker and ProviderBreaker tune the breakers. Leave their Clock and
	// OnChange unset: the scheduler supplies both, and reports through OnEvent.
	TenantBreaker   breaker.TenantConfig
	ProviderBreaker breaker.ProviderConfig
	// Retry bounds the attempts of Do, Queue.Work and the transport.
	Retry Retry
	// Classify says what kind of failure an error is. Nil means the package's
	// Classify, which a replacement can call for the errors it does not know.
	Classify func(error) Class

	// Stores makes limits and spend durable, or shares them between replicas.
	Stores Stores

	// OnEvent is told of every decision and change of state, with the context of
	// the call concerned. It runs with no lock held: on that call's goroutine, or
	// in the background for what befalls a job that has none, such as its expiry.
	// It should be quick, and events can arrive out of order.
	OnEvent func(context.Context, Event)
	// OnRecord is given the usage record of every call that was sent, and runs
	// as OnEvent does. A provisional record comes before the one with the same ID
	// that replaces it. For a job in a Queue, OnRecord and EventBudgetAlert are given
	// the worker's context, not the one that brought the job.
	OnRecord func(context.Context, spendcap.Record)
	// Tracer, if set, follows each call and gives each attempt its context.
	Tracer Tracer
	// Shadow decides and reports everything, but no limit delays or refuses a call.
	// A call still waits for the stores, up to their timeouts.
	Shadow bool

	// MaxTenants bounds the tenants that are active at once. Zero means 2 million.
	MaxTenants int
	// MaxQueuedTotal bounds the waiting calls of all tenants together. Beyond it
	// only tenants with less than an equal share of it may add more, and beyond
	// twice as many nobody may. Zero means 2 million.
	MaxQueuedTotal int
}

// Route configures one provider quota, or a pool of them.
type Route struct {
	// Models share this route's quota.
	Models []string
	// Dedicated keeps out calls that merely name a model like this route. It is
	// then reached only through Models, Plan.Route, Call.Route or a fallback.
	Dedicated bool
	// Limits are those that the provider's headers do not state.
	Limits []throttle.Limit
	// MaxInFlight and Reserve override the Config's, unless they are zero.
	MaxInFlight int
	Reserve     float64
	// FreeCacheReads says that the provider does not count cache reads against
	// this quota.
	FreeCacheReads bool
	// IgnoreLatency keeps the route from learning its concurrency from replies.
	IgnoreLatency bool

	// Members, at most 64, make the route a pool: one fair queue in front of several
	// quotas. A call's member is chosen when its turn comes. A pool has no Limits or
	// MaxInFlight; its other settings apply to the members that leave them unset.
	Members []Member
	// StallTimeout gives up an attempt that shows no output for this long, and the
	// call goes elsewhere, once. Output is Permit.Observe of a success, Report or
	// Add; in the transport only streams stall. Zero means never.
	StallTimeout time.Duration
}

// Member is one quota in a pool.
type Member struct {
	// Route is a route like any other, with its own limits and breaker, and need not
	// be listed. It is not a pool, and is in one pool only. A call that names it waits
	// in the pool's queue and runs on this member.
	Route string
	// Model is the model to call there. Empty means the call's own.
	Model string
	// Rank orders the members: a lower rank is filled first.
	Rank int
}

// Retry is the policy for rate limits and outages. No other failure is retried.
type Retry struct {
	// Attempts is the most on one route, the first included. Zero means 4.
	Attempts int
	// Backoff is the longest pause before an interactive call's second attempt,
	// and doubles for each later one. Batch calls pause four times as long.
	// Zero means 250 ms.
	Backoff time.Duration
}

// Stores are where state is kept outside the process. A nil store keeps that
// state in memory.
type Stores struct {
	Ceilings admission.Store
	Budgets  spendcap.Store
	Pauses   PauseStore
	Reloads  ReloadStore
	// Timeout bounds each step in a store, in wall time. Zero means 1 s.
	Timeout time.Duration
	// FailOpen lets calls through while a store is down, rather than refusing
	// them. Either way the failure is reported and charges are written later.
	FailOpen bool
	// MaxBacklog bounds the charges that wait for the Budgets store to return.
	// Zero means the default of spendcap.Config.
	MaxBacklog int
}

// PauseStore shares the pause that follows a 429 between replicas. It will gain
// no methods.
type PauseStore interface {
	// Pause tells all replicas that the route is paused for d from now. It never
	// shortens a pause.
	Pause(ctx context.Context, route string, d time.Duration) error
	// Watch reports the pauses in force and then each new one, until ctx ends or
	// it fails. After a failure the scheduler calls it again.
	Watch(ctx context.Context, paused func(route string, d time.Duration)) error
}

func (c *Config) validate() error {
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"PlanTTL", c.PlanTTL < 0},
		{"PlanTimeout", c.PlanTimeout < 0},
		{"MaxInFlight", c.MaxInFlight < 0},
		{"Retry.Attempts", c.Retry.Attempts < 0},
		{"Retry.Backoff", c.Retry.Backoff < 0},
		{"Stores.Timeout", c.Stores.Timeout < 0},
		{"Stores.MaxBacklog", c.Stores.MaxBacklog < 0},
		{"MaxTenants", c.MaxTenants < 0},
		{"MaxQueuedTotal", c.MaxQueuedTotal < 0},
	} {
		if field.negative {
			return fmt.Errorf("%s is negative", "Config."+field.name)
		}
	}
	switch {
	case c.PlanTTL != 0 && c.PlanTTL < time.Millisecond:
		return fmt.Errorf("Config.PlanTTL is %v; the least is 1ms", c.PlanTTL)
	case c.Retry.Attempts > maxAttempts:
		return fmt.Errorf("Config.Retry.Attempts is %d; the limit is %d", c.Retry.Attempts, maxAttempts)
	case c.Retry.Backoff > time.Hour:
		return fmt.Errorf("Config.Retry.Backoff is %v; the limit is 1h", c.Retry.Backoff)
	case c.TenantBreaker.Clock != nil || c.TenantBreaker.OnChange != nil:
		return errBreakerWiring("TenantBreaker")
	case c.ProviderBreaker.Clock != nil || c.ProviderBreaker.OnChange != nil:
		return errBreakerWiring("ProviderBreaker")
	}
	return usage.CheckTokens("Config.DefaultMaxOutput", c.DefaultMaxOutput)
}

func errBreakerWiring(field string) error {
	return fmt.Errorf("%s sets Clock or OnChange; use Config.Clock and Config.OnEvent", "Config."+field)
}

func (c *Config) applyDefaults() {
	if c.Clock == nil {
		c.Clock = clock.New()
	}
	if c.Classify == nil {
		c.Classify = Classify
	}
	c.PlanTTL = cmp.Or(c.PlanTTL, time.Minute)
	c.PlanTimeout = cmp.Or(c.PlanTimeout, 5*time.Second)
	c.DefaultMaxOutput = cmp.Or(c.DefaultMaxOutput, 1024)
	c.Retry.Attempts = cmp.Or(c.Retry.Attempts, 4)
	c.Retry.Backoff = cmp.Or(c.Retry.Backoff, 250*time.Millisecond)
	c.Stores.Timeout = cmp.Or(c.Stores.Timeout, time.Second)
	c.MaxTenants = cmp.Or(c.MaxTenants, 2_000_000)
	c.MaxQueuedTotal = cmp.Or(c.MaxQueuedTotal, 2_000_000)
}
