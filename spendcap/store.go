package spendcap

import (
	"context"
	"iter"
	"time"
)

// Store keeps budgets and the usage table for one or many Ledgers. Package
// storetest checks an implementation. Methods are never added to Store: its
// argument structs grow, and new features are optional: see [FeatureStore].
//
// # Accounts
//
// A store keeps an amount spent and an amount held for each account and [Date].
// A call counts, on its Record.Date, in its tenant's account and in each shared
// account of Record.Shared, whatever its Limits are. Tenants and shared accounts
// are separate namespaces. Stores know nothing of weeks, months or time zones.
//
// # Calls
//
// Each Record.ID is in one state, and each step is atomic:
//
//	state        Reserve      provisional Settle  Settle  Cancel     lease ends
//	unknown      held, or no  provisional         final   cancelled  -
//	held         -            provisional         final   cancelled  provisional
//	provisional  -            -                   final   cancelled  -
//	final        -            -                   -       -          -
//	cancelled    -            -                   -       -          -
//
// A step takes out what the old state counted and puts in what the new one
// counts: held counts Record.Cost as held; provisional and final count it as
// spent and show the record in the usage table; cancelled counts nothing. A dash
// changes no amount, is no error and is never Refused. A refused Reserve leaves
// the ID unknown. When a lease ends, the record given to Reserve becomes the
// provisional one, by the time that the account or the usage table is next read.
// An ended call is remembered for as long as a repeat may arrive.
//
// # Alerts
//
// Every Reserve, Settle and Cancel ends by checking the alerts, even if it was refused
// or changed nothing. It finds each amount in Limit.AlertAbove that the span's spend is
// above. The first Entry.Claimant to find an amount, for that account and span, owns the
// alert for good. Reply.Crossings lists the alerts that this claimant owns, including
// those from its earlier steps, so a lost reply loses no alert.
//
// # Rules
//
// Methods are safe for concurrent use and return when the context ends. Text is
// valid UTF-8 without NUL, within the limits that this package states, and
// otherwise arbitrary. A total that would overflow gives an error matching
// [ErrOverflow]; after any other error the Ledger repeats Settle, Cancel and
// CountRefusals, in any order. Arguments are read-only and may be kept.
type Store interface {
	// Reserve holds Record.Cost if every limit admits it; see [Limit.Admits].
	Reserve(context.Context, Entry) (Reply, error)
	// Settle charges Record.Cost, past any cap. It is negative for a credit.
	Settle(context.Context, Entry) (Reply, error)
	// Cancel ends a call that was never sent.
	Cancel(context.Context, Entry) (Reply, error)
	// Standings returns one Standing for each span, in order.
	Standings(context.Context, StandingQuery) ([]Standing, error)
	// CountRefusals adds to Total.Refused, once for each batch ID.
	CountRefusals(context.Context, RefusalBatch) error
	// Totals sums the usage table as [Query] and [Total] describe, in any order.
	// A store without a usage table returns an error matching [ErrNoRecords].
	Totals(context.Context, Query) ([]Total, error)
	// Records yields the matching records by Time, then ID, and stops at the
	// first error. The loop's body may call the store.
	Records(context.Context, Query) iter.Seq2[Record, error]
}

// Entry is the argument of a Store's Reserve, Settle and Cancel. All entries of one call
// have the same ID, Time, Date, Tenant and Shared in their Record.
type Entry struct {
	// Record is the call's record. For Reserve and Cancel, it is the provisional record
	// at the estimated cost.
	Record Record
	Limits []Limit
	// Lease is how long a hold lasts, by the store's clock. It is above 0 in Reserve.
	Lease time.Duration
	// Claimant identifies the caller, so that each alert is reported by only one. See
	// "Alerts" under [Store].
	Claimant string
	// Once marks a Settle that the application may repeat much later, with another time
	// or amount. The store must remember its ID for at least 60 days. It needs
	// [FeatureOnce].
	Once bool
}

// Span is a run of at most 31 days of one account, or the whole of a lifetime account.
type Span struct {
	Shared   string // a shared account; empty for the tenant's own
	From, To Date   // both included; zero for a lifetime
	Lifetime bool   // it needs FeatureLifetime
}

// Limit is a Budget in one period.
type Limit struct {
	Span

	Cap Money
	// Enforced is false for a limit that only alerts.
	Enforced bool
	// AlertAbove holds distinct amounts, in rising order.
	AlertAbove []Money
}

// Admits reports whether a call of this cost may be held. An enforced limit
// admits it if Cap > 0, Spent < Cap and Spent+Held+cost <= Cap.
func (l Limit) Admits(s Standing, cost Money) bool {
	return !l.Enforced || fits(l.Cap, s, cost)
}

func fits(limit Money, s Standing, cost Money) bool {
	used, ok := add(s.Spent, s.Held)
	return ok && limit > 0 && s.Spent < limit && used <= limit-cost
}

// Standing is the total spent and held in a [Span].
type Standing struct{ Spent, Held Money }

// Reply is a store's answer to an Entry.
type Reply struct {
	// Refused is set by a Reserve that held nothing because of a limit.
	Refused bool
	// Standings has one element for each of Entry.Limits, as it stands after the step.
	Standings []Standing
	// Crossings is in the order of Entry.Limits and their AlertAbove.
	Crossings []Crossing
	// Earlier is set only for an Entry with Once. If its ID was already settled, Earlier
	// is the cost that was charged then. Otherwise it is 0.
	Earlier Money
}

// Crossing is an alert threshold that spend has passed, and that Entry.Claimant is to
// report.
type Crossing struct {
	Limit int   // index in Entry.Limits
	Above Money // one of its AlertAbove
}

// StandingQuery asks for the [Standing] of each of some spans.
type StandingQuery struct {
	Tenant string // owns the spans that are not shared
	Spans  []Span
}

// RefusalBatch is the refusals that one Ledger counted between two flushes.
type RefusalBatch struct {
	ID     string
	Counts []RefusalCount // each tenant and date at most once
}

// RefusalCount is how many of a tenant's calls were refused on one date.
type RefusalCount struct {
	Tenant string
	Date   Date
	Count  int64
}
