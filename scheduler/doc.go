// Package scheduler shares model quota between tenants. For each call it decides
// whether it may start, whose turn it is, what it cost and whether its failure
// may spread. You keep your own model client.
//
// There are four ways in. [Scheduler.Do] runs a function with retries and
// fallback. [Scheduler.Acquire] gives a [Permit] for one attempt. A [Queue] feeds
// worker loops. Package transport puts Do under an SDK as an http.RoundTripper.
//
// # A call's way
//
// A route is one provider quota: by default one for each model. Each has its own
// throttle, breaker, slots and fair queues, so a dry model stalls no other.
//
// An [Interactive] call is refused at once if its tenant's breaker, ceilings or
// budgets say no. It never waits behind batch work, may use the route's reserve,
// and waits for 2 s at most by default.
//
// A [Batch] call waits for its tenant's turn, which comes in proportion to weight
// and is paid for in tokens. If the tenant's own limits then say no, the tenant is
// parked and the others go on. It leaves the reserve alone.
//
// # Guarantees
//
//   - A refused call holds nothing and costs nothing.
//   - Every accepted call ends exactly once: it runs, expires, is cancelled or is
//     given back by Close, and its caller or [OnDrop] is told which.
//   - Money is reserved before a call and settled after it, so a cap is passed
//     only by calls that cost more than they reserved.
//   - A permit that is never ended gives its slot back at the tenant's timeout.
//   - Only a tenant's own failures trip its breaker, and only the provider's trip
//     the provider's. See [Class].
//
// # What it does not promise
//
// Queued jobs live in memory; module contrib/riverqueue makes them durable. Turns
// are fair within one route of one process. Ceilings and budgets are per process
// unless [Stores] shares them.
//
// # Concurrency
//
// Everything is safe for concurrent use. No lock is held while a function of yours
// or a store runs, so hooks may call back in. Deadlines run on [Config].Clock, and
// every method first applies what has come due, so tests on a mock clock are
// deterministic, though hooks may follow on another goroutine.
// A context's deadline is wall time and is converted once.
package scheduler
