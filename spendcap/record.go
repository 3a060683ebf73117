package spendcap

import (
	"cmp"
	"math"
	"time"
)

// Outcome says how a call ended.
type Outcome string

// The outcomes. Adjusted marks an operator's charge or credit, which is no call.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed"
	Rejected  Outcome = "rejected" // by the provider
	Cancelled Outcome = "cancelled"
	TimedOut  Outcome = "timed_out"
	Adjusted  Outcome = "adjusted"
)

// Record is a row of the usage table: one call that was sent, or one adjustment.
type Record struct {
	ID string `json:"id"`
	// Time is when the call was admitted, in UTC, to the microsecond.
	Time time.Time `json:"time"`
	// Date is the day, in the Ledger's time zone, that the cost counts on.
	Date   Date   `json:"date"`
	Tenant string `json:"tenant"`
	Model  string `json:"model"`
	Route  string `json:"route"`
	// Batch says that the call had batch priority.
	Batch bool  `json:"batch"`
	Usage Usage `json:"usage"`
	// Rates is the price that was applied.
	Rates Rates `json:"rates"`
	// Cost is what the tenant is charged, and what budgets count.
	Cost Money `json:"cost"`
	// Estimated says that Cost may differ from the provider's bill: a count was not
	// reported, or something that was used has no rate.
	Estimated bool `json:"estimated"`
	// Unpriced says that Cost is 0 because the model had no price.
	Unpriced bool `json:"unpriced"`
	// Provisional says that the call's lease ended before it was settled. A later
	// record with the same ID replaces this one.
	Provisional bool          `json:"provisional"`
	Wait        time.Duration `json:"wait_ns"`
	Duration    time.Duration `json:"duration_ns"`
	Outcome     Outcome       `json:"outcome"`
	// Shared names the shared budgets that the cost counts in, except those in
	// Lifetimes. A private budget is written as "private:4:acme/name", where acme is the
	// tenant and 4 is the length of that name in bytes.
	Shared []string          `json:"shared,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
	// Note is the reason for an adjustment.
	Note string `json:"note,omitempty"`

	// RequestID is the provider's ID for the request, or for the last one if there were
	// several.
	RequestID string `json:"request_id,omitempty"`
	// PricedAs names the entry of Prices that a [Bill] was priced by, if it is not Model.
	PricedAs string `json:"priced_as,omitempty"`
	// ServiceTier is empty for the standard one.
	ServiceTier ServiceTier `json:"service_tier,omitempty"`
	// Items lists what the provider's cost is made of; their sum is rounded up once. It
	// is empty if Usage at Rates gives that cost.
	Items []Item `json:"items,omitempty"`

	// User is who made the call, inside the tenant.
	User string `json:"user,omitempty"`
	// Lifetimes are the Lifetime budgets that the cost counts in, each once.
	Lifetimes []LifetimeAccount `json:"lifetimes,omitempty"`
	// ProviderCost is the provider's cost of a call that had a Markup or was Free. For
	// any other call it is 0, and Cost is the provider's cost.
	ProviderCost Money `json:"provider_cost,omitzero"`
}

// providerCost is ProviderCost for any record. An adjustment has none.
func (r *Record) providerCost() Money {
	if r.Outcome == Adjusted {
		return 0
	}
	return cmp.Or(r.ProviderCost, r.Cost)
}

// LifetimeAccount identifies a Lifetime budget in a [Record].
type LifetimeAccount struct {
	// Name is the budget's Shared name, in the form that Record.Shared describes.
	Name        string        `json:"name"`
	ForgetAfter time.Duration `json:"forget_after_ns,omitzero"`
}

func (a LifetimeAccount) keep() time.Duration { return cmp.Or(a.ForgetAfter, math.MaxInt64) }

// Item is one line of a record's cost. The line costs Count × Rate / Per.
type Item struct {
	Unit  Unit  `json:"unit"`
	Count int64 `json:"count"`
	Rate  Money `json:"rate"`
	Per   int64 `json:"per"`
	// PricedAs names the entry of Prices that Rate is from, if that is not the record's
	// entry.
	PricedAs string `json:"priced_as,omitempty"`
	// Estimated says that Rate is a guess, because the price has no rate for this unit
	// in the request's service tier or at its length.
	Estimated bool `json:"estimated,omitempty"`
}
