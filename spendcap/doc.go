// Package spendcap prices model calls, caps what each tenant spends and totals the cost
// by tenant, user, date, model and tag.
//
// A call's cost is unknown until it ends, so a cap that looks only at past spend lets
// any number of parallel calls through. A [Ledger] therefore holds each call's estimate
// in [Ledger.Admit] and replaces it with the real cost in [Hold.Settle].
//
// Most calls pay for tokens alone, and need only a [Price] and a [Usage]. A [Bill]
// describes anything else, such as images, web searches or a service tier.
//
// # Guarantee
//
// A call is admitted only if, in every one of its budgets, what is spent, what is held
// and its own estimate together stay within the cap. Spend can pass a cap only if calls
// cost more than was held for them, or if you ask for it: with Call.Force,
// [Ledger.Adjust], a lower cap, or Config.FailOpen in an outage. Money is an integer,
// and a call's cost is rounded once.
//
// # What it does not promise
//
// Without a [Store], a restart forgets all spend and each process has its own caps.
// Costs are worked out from your prices. Work that has no price is not charged, and its
// record is marked. A cap limits spend: it is no defence against prompt injection, and
// it does not show that an action was authorised.
//
// # Concurrency
//
// A Ledger and its Holds are safe for concurrent use. It starts no goroutine, and holds
// no lock while it calls a hook or a Store. If it has a Store, call [Ledger.Flush]
// regularly to write the charges that failed during an outage.
package spendcap
