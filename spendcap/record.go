package spendcap

import "time"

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
	// Batch is the call's priority: batch or interactive.
	Batch bool  `json:"batch"`
	Usage Usage `json:"usage"`
	// Rates is the price that was applied.
	Rates Rates `json:"rates"`
	Cost  Money `json:"cost"`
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
	// Shared names the shared budgets that the cost counts in, each once.
	Shared []string          `json:"shared,omitempty"`
	Tags   map[string]string `json:"tags,omitempty"`
	// Note is the reason for an adjustment.
	Note string `json:"note,omitempty"`

	// RequestID is the provider's name for the request; of several, the last.
	RequestID string `json:"request_id,omitempty"`
	// PricedAs names the entry of Prices that a [Bill] was priced by, if it is not Model.
	PricedAs string `json:"priced_as,omitempty"`
	// ServiceTier is empty for the standard one.
	ServiceTier string `json:"service_tier,omitempty"`
	// Items add up to Cost, rounded up once. There are none if Usage at Rates does.
	Items []Item `json:"items,omitempty"`
}
