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

	// Plan returns a tenant's weight, rate limits and budgets. Nil gives everyone the
	// zero Plan. It runs on its own goroutine, and is not called again for a tenant
	// until it has returned or PlanTimeout has passed. When it fails, the tenant keeps
	// its last good plan; a tenant that has none is refused.
	Plan func(ctx context.Context, tenant string) (Plan, error)
	// PlanTTL is the time within which a changed plan takes effect. Zero means
	// 1 minute. See also Scheduler.Reload.
	PlanTTL time.Duration
	// PlanTimeout bounds a call of Plan, in wall time. Zero means 5 s.
	PlanTimeout time.Duration

	// TurnCost chooses what tenants and users share fairly. Nil means tokens. It is
	// called when an attempt ends, as OnEvent is, and returns that attempt's cost in
	// any unit that is the same for all calls, such as money or time. If it panics, or
	// returns less than 0 or more than 2^56, the attempt costs its tokens and
	// EventTurnCostFailed is reported.
	TurnCost func(Turn) int64

	// Prices holds each model's price. A tenant with a budget cannot call a model that
	// has no price.
	Prices spendcap.Prices
	// FallbackPrice, if set, prices the models that Prices lacks.
	FallbackPrice *spendcap.Price
	// Location is the time zone in which budgets' days begin. Nil means UTC.
	Location *time.Location
	// Retention is how long totals are kept in memory when there is no store.
	// Zero means 62 days.
	Retention time.Duration
	// DefaultMaxOutput is reserved for a call that states no output limit. Zero
	// means 1,024 tokens.
	DefaultMaxOutput int64

	// MaxInFlight limits the calls in flight on each route. Zero means no fixed limit,
	// but a route still limits its batch calls if response times show that the server
	// is queueing them.
	MaxInFlight int
	// IgnoreLatency stops every route from learning such a limit from response times.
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

	// OnEvent is told of every decision and change of state, with the context of the
	// call concerned. It runs with no lock held, on that call's goroutine if it has
	// one. Other events, such as the expiry of a queued job, come from the background.
	// It should be quick, and events can arrive out of order.
	OnEvent func(context.Context, Event)
	// OnRecord is given the usage record of every call that was sent, and runs as
	// OnEvent does. A provisional record comes before the record with the same ID that
	// replaces it. For a job in a Queue, OnRecord and EventBudgetAlert get the worker's
	// context, not the one that was passed to Enqueue.
	OnRecord func(context.Context, spendcap.Record)
	// Tracer, if set, follows each call and gives each attempt its context.
	Tracer Tracer
	// Shadow makes and reports every decision but enforces none, so that you can try
	// limits on live traffic. A call still waits for the stores, up to their timeouts.
	Shadow bool

	// MaxTenants bounds the tenants that are active at once. Zero means 2 million.
	MaxTenants int
	// MaxQueuedTotal limits the waiting calls of all tenants together. Once it is
	// reached, only tenants with less than an equal share of it may add more. At twice
	// the number, nobody may. Zero means 2 million.
	MaxQueuedTotal int
}

// Route configures one provider quota, or a pool of them.
type Route struct {
	// Models share this route's quota.
	Models []string
	// Dedicated stops a call from reaching this route just because its Model equals the
	// route's name. The route is then reached only through Models, Plan.Route,
	// Call.Route or a fallback.
	Dedicated bool
	// Limits are the provider's rate limits. You need list only those that its response
	// headers do not state.
	Limits []throttle.Limit
	// MaxInFlight and Reserve override the Config's, unless they are zero.
	MaxInFlight int
	Reserve     float64
	// FreeCacheReads says that the provider does not count cache reads against
	// this quota.
	FreeCacheReads bool
	// IgnoreLatency stops this route from learning a limit on calls in flight from
	// response times.
	IgnoreLatency bool

	// Members, at most 64, make the route a pool: one fair queue in front of several
	// quotas. A call's member is chosen when its turn comes. It is an error to set
	// Limits or MaxInFlight on a pool. Its other settings apply to the members that
	// leave them unset.
	Members []Member
	// StallTimeout cancels an attempt that has shown no output for this long. If it had
	// shown none at all, the call is tried once more, on another member or a fallback.
	// Passing a success to Permit.Observe counts as output, and so do Report and Add.
	// The transport applies the timeout only to streams. Zero means no timeout.
	StallTimeout time.Duration
}

// Member is one quota in a pool.
type Member struct {
	// Route names an ordinary route, with its own limits and breaker. It need not be
	// listed in Config.Routes. It cannot be a pool, or be in two pools. A call that
	// names it directly waits in the pool's queue and runs on this member.
	Route string
	// Model is the model to call there. Empty means the call's own.
	Model string
	// Rank orders the members: a lower rank is filled first.
	Rank int
}

// Retry is the policy for rate limits and outages. No other failure is retried.
type Retry struct {
	// Attempts limits a call's attempts on one route, counting the first. Zero means 4.
	Attempts int
	// Backoff is the longest pause before an interactive call's second attempt,
	// and doubles for each later one. Batch calls pause four times as long.
	// Zero means 250 ms.
	Backoff time.Duration
}

// Stores are where state is kept outside the process. A nil store keeps that
// state in memory.
type Stores struct {
	// Ceilings shares the counts behind Plan.Limits and Plan.UserLimits.
	Ceilings admission.Store
	// Budgets keeps spend, reservations and usage records.
	Budgets spendcap.Store
	// Pauses tells all replicas when a provider has asked one of them to wait.
	Pauses PauseStore
	// Reloads passes Reload and ReloadAll on to all replicas.
	Reloads ReloadStore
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
	// Watch reports the pauses in force and then each new one, until ctx ends or it
	// fails. After a failure the scheduler calls it again.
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
