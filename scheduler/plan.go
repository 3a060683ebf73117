package scheduler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/spendcap"
)

// Plan is what one tenant is entitled to. The zero value is an equal share with no rate
// limits and no budget.
//
// In JSON, names are in snake case, money is a decimal, durations are written as "90s"
// and an unknown field is an error.
type Plan struct {
	// Weight is the tenant's share of a contended route, relative to the others'.
	// Zero means 1, and so does a value that is negative, infinite or NaN.
	Weight float64
	// Limits are the tenant's own rate limits, over all routes.
	Limits admission.Limits
	// Budgets must all have room for a call. With none, the tenant is uncapped.
	Budgets []spendcap.Budget
	// Timeout is how long one attempt may run: see Permit. Zero means 10 minutes.
	Timeout time.Duration
	// Route, if set, sends the tenant's calls to this route or pool, whatever their
	// model. Call.Route overrides it, and it does not apply to fallbacks.
	Route string
	// MaxQueued limits the tenant's waiting batch calls, over all routes and queues.
	// Zero means 10,000. If the calls name users, each user may have that many, and all
	// users together up to three times as many.
	MaxQueued int
	// MaxWait is the deadline of a batch call that sets none. Zero means 1 hour.
	MaxWait time.Duration

	// UserLimits are the rate limits of each of the tenant's users. They do not apply
	// to a call that names no user.
	UserLimits admission.Limits
	// Markup multiplies the provider's cost to give what the tenant is charged, so 1.2
	// adds 20%. It must be from 0.001 to 1,000. Zero means 1.
	Markup float64
	// OwnKeyFree makes calls with Call.OwnKey free of charge. No budget applies to
	// them.
	OwnKeyFree bool
}

// Validate returns an error that names the first bad field.
func (p *Plan) Validate() error {
	switch {
	case p.Timeout < 0:
		return fmt.Errorf("scheduler: Plan.Timeout is negative (%v)", p.Timeout)
	case p.MaxWait < 0:
		return fmt.Errorf("scheduler: Plan.MaxWait is negative (%v)", p.MaxWait)
	case p.MaxQueued < 0:
		return fmt.Errorf("scheduler: Plan.MaxQueued is negative (%d)", p.MaxQueued)
	case p.Markup != 0 && !(p.Markup >= 0.001 && p.Markup <= 1000):
		return fmt.Errorf("scheduler: Plan.Markup is %v; want 0, or a multiple from 0.001 to 1000 such as 1.2", p.Markup)
	case len(p.Route) > maxNameBytes:
		return fmt.Errorf("scheduler: Plan.Route is %d bytes long; the limit is %d", len(p.Route), maxNameBytes)
	}
	if err := p.Limits.Validate(); err != nil {
		return fmt.Errorf("scheduler: Plan.Limits: %w", err)
	}
	if err := p.UserLimits.Validate(); err != nil {
		return fmt.Errorf("scheduler: Plan.UserLimits: %w", err)
	}
	for i, budget := range p.Budgets {
		if err := budget.Validate(); err != nil {
			return fmt.Errorf("scheduler: Plan.Budgets[%d]: %w", i, err)
		}
	}
	return nil
}

type planJSON struct {
	Weight    float64           `json:"weight,omitempty"`
	Limits    admission.Limits  `json:"limits,omitzero"`
	Budgets   []spendcap.Budget `json:"budgets,omitempty"`
	Timeout   string            `json:"timeout,omitempty"`
	Route     string            `json:"route,omitempty"`
	MaxQueued int               `json:"max_queued,omitempty"`
	MaxWait   string            `json:"max_wait,omitempty"`

	UserLimits admission.Limits `json:"user_limits,omitzero"`
	Markup     float64          `json:"markup,omitempty"`
	OwnKeyFree bool             `json:"own_key_free,omitempty"`
}

// MarshalJSON writes the form that UnmarshalJSON reads.
func (p Plan) MarshalJSON() ([]byte, error) {
	text := func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return d.String()
	}
	return json.Marshal(planJSON{
		Weight: p.Weight, Limits: p.Limits, Budgets: p.Budgets,
		Timeout: text(p.Timeout), Route: p.Route, MaxQueued: p.MaxQueued, MaxWait: text(p.MaxWait),
		UserLimits: p.UserLimits, Markup: p.Markup, OwnKeyFree: p.OwnKeyFree,
	})
}

// UnmarshalJSON replaces the plan with a valid one, or leaves it alone. A JSON
// null is an error, since reading it as the zero Plan would lift every cap.
func (p *Plan) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var raw *planJSON
	if err := decoder.Decode(&raw); err != nil {
		return fmt.Errorf("scheduler: plan: %w", err)
	}
	if raw == nil {
		return errors.New("scheduler: plan is null; write {} for a plan with no limits")
	}
	plan := Plan{
		Weight: raw.Weight, Limits: raw.Limits, Budgets: raw.Budgets, Route: raw.Route, MaxQueued: raw.MaxQueued,
		UserLimits: raw.UserLimits, Markup: raw.Markup, OwnKeyFree: raw.OwnKeyFree,
	}
	var err error
	if plan.Timeout, err = time.ParseDuration(cmp.Or(raw.Timeout, "0")); err != nil {
		return fmt.Errorf("scheduler: plan: timeout: %w", err)
	}
	if plan.MaxWait, err = time.ParseDuration(cmp.Or(raw.MaxWait, "0")); err != nil {
		return fmt.Errorf("scheduler: plan: max_wait: %w", err)
	}
	if err := plan.Validate(); err != nil {
		return err
	}
	*p = plan
	return nil
}
