package spendcap

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// Limits on one call. Past one, the call gets an error that names the field.
const (
	MaxName     = 1024 // bytes in a tenant, user, model, route or shared budget name, or a note
	MaxBudgets  = 16
	MaxTags     = 16
	MaxTagKey   = 64  // bytes
	MaxTagValue = 256 // bytes
)

// maxPrivate leaves room for the rest of a private name's stored form.
const maxPrivate = 1000

// Call describes a call that wants to start.
type Call struct {
	// Tenant is required.
	Tenant, Model, Route string
	// User is who made the call, inside the tenant. It goes to the record and the
	// totals.
	User string
	// Batch says that the call has batch priority. It goes to the record, and does not
	// change the price.
	Batch bool
	// Tags go to the record and the totals. They are copied.
	Tags map[string]string
	// Budgets must all admit the call. With none it is uncapped, and still counted.
	Budgets []Budget
	// Estimate is the usage that the call expects. Its cost is held, with no margin
	// added.
	Estimate Usage
	// Bill, if it has parts, is priced and held in place of Estimate. Do not change it until
	// the hold has ended.
	Bill *Bill
	// Targets is for a call whose model or route is chosen later, and replaces Model and
	// Route. The cost at the most expensive target is held. Call [Hold.Choose] once the
	// target is known.
	Targets []Target
	// Lease is how long the hold may stay open before it is charged provisionally
	// at its estimate. 0 means no end in memory, and a day in a Store.
	Lease time.Duration
	// Force admits the call even if it passes a cap, its model has no price or the Store
	// fails.
	Force bool
	// Markup multiplies the provider's cost to give what the tenant is charged: 1.2 adds
	// 20%. It is rounded to six decimal places. 0 means 1.
	Markup float64
	// Free charges the tenant nothing. The record still has the provider's cost.
	Free bool
}

// Result says how a call that was sent ended.
type Result struct {
	Usage Usage
	// Estimated says that the provider did not report Usage. With a zero Usage,
	// the call's own estimate is charged.
	Estimated      bool
	Wait, Duration time.Duration
	// Outcome is Succeeded if empty.
	Outcome Outcome
	// Bill, if it has parts, is charged in place of Usage.
	Bill *Bill
}

func (c *Call) validate() error {
	var err error
	switch {
	case c.Tenant == "":
		err = badField("Tenant", "is empty")
	case max(len(c.Tenant), len(c.Model), len(c.Route), len(c.User)) > MaxName:
		err = cmp.Or(tooLong("Tenant", c.Tenant, MaxName), tooLong("Model", c.Model, MaxName), tooLong("Route", c.Route, MaxName),
			tooLong("User", c.User, MaxName))
	case c.Markup != 0 && !(c.Markup >= minMarkup && c.Markup <= maxMarkup):
		err = badField("Markup", "is %v; want 0, or a multiple from %v to %v such as 1.2", c.Markup, minMarkup, maxMarkup)
	case c.Lease < 0:
		err = badField("Lease", "is negative: %v", c.Lease)
	case len(c.Tags) > 0:
		err = validateTags(c.Tags)
	}
	if err == nil && c.Bill != nil {
		err = c.Bill.Validate()
	}
	if err != nil {
		return err
	}
	return validateBudgets(c.Tenant, c.Budgets)
}

func validateBudgets(tenant string, budgets []Budget) error {
	if len(budgets) > MaxBudgets {
		return badField("Budgets", "has %d budgets; the limit is %d", len(budgets), MaxBudgets)
	}
	for i := range budgets {
		if err := budgets[i].validate(); err != nil {
			return fmt.Errorf("Budgets[%d].%w", i, err)
		}
		if b := &budgets[i]; b.Private && len(tenant)+len(b.Shared) > maxPrivate {
			return fmt.Errorf("Budgets[%d].%w", i, tooLong("Shared, with the tenant's name,", tenant+b.Shared, maxPrivate))
		}
	}
	return nil
}

func validateTags(tags map[string]string) error {
	if len(tags) > MaxTags {
		return badField("Tags", "has %d tags; the limit is %d", len(tags), MaxTags)
	}
	for key, value := range tags {
		switch {
		case key == "":
			return badField("Tags", "has an empty key")
		case len(key) > MaxTagKey:
			return tooLong("Tags key", key, MaxTagKey)
		case len(value) > MaxTagValue:
			return tooLong(fmt.Sprintf("Tags[%q]", key), value, MaxTagValue)
		}
	}
	return nil
}

// badField starts an error with a field's name, for callers to put a path before.
func badField(field, problem string, args ...any) error {
	return fmt.Errorf("%s %s", field, fmt.Sprintf(problem, args...))
}

func tooLong(field, text string, limit int) error {
	if len(text) <= limit {
		return nil
	}
	return badField(field, "has %d bytes; the limit is %d", len(text), limit)
}

// validateForStore refuses text that a database would: such a call could be
// admitted in an outage and then never be written.
func (c *Call) validateForStore() error {
	err := cmp.Or(storable("Tenant", c.Tenant), storable("Model", c.Model), storable("Route", c.Route), storable("User", c.User))
	for key, value := range c.Tags {
		err = cmp.Or(err, storable("Tags", key), storable("Tags", value))
	}
	for i := range c.Budgets {
		err = cmp.Or(err, storable("Budgets", c.Budgets[i].Shared))
	}
	return err
}

func storable(field, text string) error {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		return nil
	}
	return badField(field, "holds %.60q; a Store needs valid UTF-8 without NUL", text)
}

func (r *Result) validate() error {
	switch r.Outcome {
	case "", Succeeded, Failed, Rejected, Cancelled, TimedOut:
		return nil
	case Adjusted:
	}
	return fmt.Errorf("spendcap: Result.Outcome %.60q is not an outcome of a call", r.Outcome)
}
