// Package prom exports a scheduler's state and events to Prometheus, so that
// starvation shows before a customer reports it. The file alerts.yml beside this
// package has alert rules, and docs/operations.md takes each alert to its cause.
// docs/reference/metrics.md lists the metrics.
//
// Make a [Collector], give its OnEvent to the scheduler, attach the scheduler and
// register the Collector.
//
// # Guarantees
//
// The number of series and the Collector's memory do not grow with the number of
// tenants, models or routes. The busiest of each have a label value of their own,
// and the rest share "other". A name that is empty, is "other", is not UTF-8 or
// begins with a quote is written as a quoted Go string, so no two names collide.
//
// An event is counted once, under the label that its name had then. Counts never
// move between series, so no counter falls or jumps when the busiest change, and a
// sum of rates is the true total. The series of a name that loses its place ends.
// If the name is soon back it goes on where it stopped, and otherwise from zero.
//
// A scrape reads the budgets of at most 2×Config.Tenants+4 tenants, within
// Config.BudgetTimeout: the busiest, those whose budgets have alerted or refused,
// and a sample of the active ones. Nothing else in it needs a store. Reading a
// budget loads the tenant's plan; if that fails, the tenant is left alone for 15
// minutes or until it starts a call.
//
// # What it does not promise
//
// "Busiest" is an estimate from calls, tokens and queued jobs, revised at a scrape
// at most once a minute. That scrape includes both the names that lose their label
// and those that gain one.
// A scrape reads every remembered tenant, so its time grows with their number,
// though calls go on meanwhile. Spend is a float here; bill from the usage table.
//
// # Concurrency
//
// A Collector is safe for concurrent use. No goroutine of its outlives a scrape.
package prom
