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
	// Interactive is for calls that a person is waiting for. They never wait behind
	// batch work and may use the reserve. They are refused rather than kept waiting for
	// long.
	Interactive Priority = iota
	// Batch is for background work. Such calls wait for their tenant's turn, and do not
	// use the reserve.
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
	// Tenant is who pays for the call and whose share it uses. It is required. Like
	// Model and Route, it may be any text of up to 512 bytes.
	Tenant string
	// User optionally names who makes the call inside the tenant, in up to 256 bytes. A
	// tenant's waiting users share its turns equally, and Plan.UserLimits applies to
	// each of them.
	User string
	// Model selects the price and, by default, the route.
	Model    string
	Priority Priority

	// Input and MaxOutput are estimates, in tokens. They are reserved until the
	// real usage is known. MaxOutput 0 reserves Config.DefaultMaxOutput.
	Input, MaxOutput int64
	// NoOutput reserves no output at all, as for embeddings.
	NoOutput bool
	// Observed promises that you will pass every reply to Permit.Observe, as the
	// transport does. The route can then start batch work slowly and speed up as
	// replies arrive, which protects a small server.
	Observed bool
	// Bill, if set, says how much money to reserve, in place of the price of Input and
	// MaxOutput. Use it for a spendcap.FixedCost, or for units such as images. Rate
	// limits still count Input and MaxOutput, and a MaxOutput of 0 then means no
	// output. Do not change the Bill after submitting the call.
	Bill *spendcap.Bill

	// MaxWait is how long the call may wait to start. Retries must start within it too.
	// Zero means Plan.MaxWait for a batch call, and 2 s for an interactive call, not
	// counting the time that its attempts run.
	MaxWait time.Duration
	// WaitForLimit makes an interactive call wait, for up to MaxWait, when its tenant
	// or user is over a rate limit. Otherwise it is refused at once. Batch calls always
	// wait.
	WaitForLimit bool

	// Budgets are up to 8 further budgets that must have room for the call, beside the
	// plan's, such as one for an agent's run. Each needs a Shared name of up to 256
	// bytes. The name belongs to the tenant, so two tenants' "run-1" are different
	// budgets.
	Budgets []spendcap.Budget
	// OwnKey says that the call is sent with the tenant's own API key: see
	// Plan.OwnKeyFree. It does not apply to the fallbacks, which have their own field.
	OwnKey bool

	// Route names the quota to use. Empty means the tenant's Plan.Route or,
	// failing that, the model's route.
	Route string
	// Fallbacks are up to 8 other places to send the call. They are tried in order when
	// a route is down, has stopped answering, is out of credit or is too busy to meet
	// the deadline, or when all attempts on it have failed. Permit.Model and
	// Permit.Route say which one to call.
	Fallbacks []Target
	// Affinity is any key, such as a conversation's ID. A tenant's calls with the same
	// key go to the same member of a pool while it has room, so that they find their
	// prompt in its cache. Empty means no preference.
	Affinity string
	// Stateful says that the call refers to something stored at the provider, such as
	// an uploaded file. It then runs only on a pool's first member, and its Fallbacks
	// are ignored.
	Stateful bool

	// Tags are copied to the call's usage record.
	Tags map[string]string
	// Origin tells the Tracer where the call was first submitted, if it has waited in a
	// queue of your own. See Scheduler.Origin.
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
	switch c.Bill.Parts[0].ServiceTier {
	case spendcap.ServiceTierFlex:
		return route.Flex
	case spendcap.ServiceTierFast:
		return route.Fast
	default:
		return route.Standard
	}
}
