package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/usage"
	"github.com/llmsched/llmsched/spendcap"
)

// Limits on what a call may carry. They are far above real use.
const (
	maxNameBytes  = 512
	maxFallbacks  = 8
	maxBudgets    = 8
	maxUserName   = 256 // bytes
	maxBudgetName = 256 // bytes
)

// ErrInvalidCall matches the error for a Call that is malformed. The text names
// the field.
var ErrInvalidCall = errors.New("scheduler: invalid call")

// Priority says whether someone is waiting for a call.
type Priority uint8

const (
	// Interactive calls never wait behind batch work and may use the reserve.
	// They are refused rather than kept waiting for long.
	Interactive Priority = iota
	// Batch calls leave the reserve alone and wait for their turn.
	Batch
)

// String returns "interactive" or "batch".
func (p Priority) String() string { return nameOf([]string{"interactive", "batch"}, p) }

// MarshalText returns the priority as String does.
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

func nameOf[E ~uint8](names []string, value E) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("unknown(%d)", uint8(value))
}

// Call describes one model call before it is made.
type Call struct {
	// Tenant is who pays and whose turn is used. It is required. Like Model and
	// Route, it may be any text of up to 512 bytes.
	Tenant string
	// User is who calls, inside the tenant, in up to 256 bytes. A tenant's waiting users
	// share its turns equally, and each is held to Plan.UserLimits. Empty means nobody.
	User string
	// Model selects the price and, by default, the route.
	Model    string
	Priority Priority

	// Input and MaxOutput are estimates, in tokens. They are reserved until the
	// real usage is known. MaxOutput 0 reserves Config.DefaultMaxOutput.
	Input, MaxOutput int64
	// NoOutput reserves no output at all, as for embeddings.
	NoOutput bool
	// Observed promises that each reply will be passed to Permit.Observe, as the
	// transport does. Batch work then starts gently enough for a small server.
	Observed bool
	// Bill, if set, is the money to reserve, in place of those tokens' price:
	// spendcap.FixedCost, or units such as images. Quotas still count Input and
	// MaxOutput, of which 0 then reserves none. It must not be changed afterwards.
	Bill *spendcap.Bill

	// MaxWait is the deadline for starting the call, and for starting a retry.
	// Zero means 2 s of waiting for an interactive call, and Plan.MaxWait for a
	// batch call.
	MaxWait time.Duration
	// WaitForLimit makes an interactive call wait, inside MaxWait, for its tenant's or its
	// user's rate limit, where it would be refused. Batch calls always do.
	WaitForLimit bool

	// Budgets, at most 8, must have room too, beside the plan's. Each needs a Shared name
	// of up to 256 bytes, which is private to the tenant.
	Budgets []spendcap.Budget
	// OwnKey says that the call is sent on the tenant's own key: see Plan.OwnKeyFree.
	// Each fallback says so for itself.
	OwnKey bool

	// Route names the quota to use. Empty means the tenant's Plan.Route or,
	// failing that, the model's route.
	Route string
	// Fallbacks, at most 8, are tried in order when a route is down, silent, out of
	// credit or too busy to meet the deadline, or all attempts on it have failed.
	// Permit.Model and Permit.Route say which one to call.
	Fallbacks []Target
	// Affinity keeps a tenant's calls that have the same value on one member of a
	// pool, while it has room, so that they find their prompt in its cache.
	Affinity string
	// Stateful says that the call refers to something that the provider keeps, such
	// as a file. It runs on a pool's first member, and has no fallback.
	Stateful bool

	// Tags are copied to the call's usage record.
	Tags map[string]string
	// Origin is for the Tracer, if the call has waited in a queue of your own: see Scheduler.Origin.
	Origin Origin
}

// Target is another place to send a call.
type Target struct {
	Model  string // empty: the call's own
	Route  string // empty: the model's route
	OwnKey bool   // as Call.OwnKey
}

// Validate returns an error that matches ErrInvalidCall and names the first bad field.
func (c *Call) Validate() error {
	badTokens := cmp.Or(usage.CheckTokens("Call.Input", c.Input), usage.CheckTokens("Call.MaxOutput", c.MaxOutput))
	switch {
	case c.Tenant == "":
		return invalidCall("Tenant is empty")
	case len(c.Tenant) > maxNameBytes:
		return nameTooLong("Tenant", c.Tenant)
	case len(c.Model) > maxNameBytes:
		return nameTooLong("Model", c.Model)
	case len(c.Route) > maxNameBytes:
		return nameTooLong("Route", c.Route)
	case len(c.User) > maxUserName:
		return invalidCall(fmt.Sprintf("User is %d bytes long; the limit is %d", len(c.User), maxUserName))
	case len(c.Budgets) > maxBudgets:
		return invalidCall(fmt.Sprintf("Budgets has %d entries; the limit is %d", len(c.Budgets), maxBudgets))
	case c.Priority > Batch:
		return invalidCall("Priority is neither Interactive nor Batch")
	case badTokens != nil:
		return fmt.Errorf("%w: %w", ErrInvalidCall, badTokens)
	case c.NoOutput && c.MaxOutput != 0:
		return invalidCall("NoOutput is set together with MaxOutput")
	case c.MaxWait < 0:
		return invalidCall(fmt.Sprintf("MaxWait is negative (%v)", c.MaxWait))
	case len(c.Fallbacks) > maxFallbacks:
		return invalidCall(fmt.Sprintf("Fallbacks has %d entries; the limit is %d", len(c.Fallbacks), maxFallbacks))
	}
	if err := c.Bill.Validate(); err != nil {
		return invalidCall(err.Error())
	}
	for i, b := range c.Budgets {
		if b.Private = true; b.Shared == "" || len(b.Shared) > maxBudgetName {
			return invalidCall(fmt.Sprintf("Budgets[%d].Shared is %d bytes long; it must be a name of 1 to %d", i, len(b.Shared), maxBudgetName))
		}
		if err := b.Validate(); err != nil {
			return invalidCall(fmt.Sprintf("Budgets[%d]: %v", i, err))
		}
	}
	for i, target := range c.Fallbacks {
		if len(target.Model) > maxNameBytes {
			return nameTooLong(fmt.Sprintf("Fallbacks[%d].Model", i), target.Model)
		}
		if len(target.Route) > maxNameBytes {
			return nameTooLong(fmt.Sprintf("Fallbacks[%d].Route", i), target.Route)
		}
	}
	return nil
}

func invalidCall(problem string) error { return fmt.Errorf("%w: Call.%s", ErrInvalidCall, problem) }

func nameTooLong(field, name string) error {
	return invalidCall(fmt.Sprintf("%s is %d bytes long; the limit is %d", field, len(name), maxNameBytes))
}

// tier returns the service tier that the call's Bill asks for.
func (c *Call) tier() route.Tier {
	if c.Bill == nil || len(c.Bill.Parts) == 0 {
		return route.Standard
	}
	switch part := &c.Bill.Parts[0]; {
	case part.ServiceTier == spendcap.ServiceTierFlex:
		return route.Flex
	case part.ServiceTier == spendcap.ServiceTierFast && part.Provider != "openai": // OpenAI's shares the standard limits
		return route.Fast
	}
	return route.Standard
}
