// Package scheduler shares model quota between tenants. For each call it decides
// whether the call may start, whose turn it is, what the call cost and whether its
// failure should affect anyone else. You keep your own model client.
//
// There are four ways to use it. [Scheduler.Do] runs a function, with retries and
// fallbacks. [Scheduler.Acquire] returns a [Permit] for one attempt. A [Queue] feeds
// worker loops. Package transport wraps Do in an http.RoundTripper that you give to an
// SDK.
//
// # Routes and pools
//
// A route is one quota at a provider. By default each model has its own. Every route
// has its own rate limits, breaker and queues, so a model that has run out of quota
// delays no other. A slot is room for one call in flight on a route.
//
// A pool is a route with several members, such as two keys or two regions. Its calls
// wait in one queue, and each runs on a member that has room when its turn comes. See
// [Route].
//
// # Tenants, users and priorities
//
// A tenant is whoever pays for a call. Its [Plan] gives it a weight, rate limits and
// budgets. A call may also name a user inside the tenant, who can have rate limits too.
//
// An [Interactive] call is refused at once if its tenant's breaker is open, or if it is
// over a rate limit or a budget. It never waits behind batch work, and by default it
// waits for at most 2 s.
//
// A [Batch] call waits for its tenant's turn. Waiting tenants get tokens in proportion
// to their weights, and a tenant's waiting users share its tokens equally. A tenant
// that has reached one of its own limits waits while the others go on. Batch calls also
// wait when only the reserve is left, which is the part of a route's quota that is kept
// for interactive calls.
//
// # Failures
//
// An outage, a rejected key or a billing error at first holds back only the tenant that
// met it, and only on that route. The route closes for everyone when a second tenant
// fails in the same way and no call has succeeded in between. A tenant's own bad
// requests open that tenant's breaker, which covers all routes. A 429, a refusal by the
// scheduler and a cancellation open no breaker. See [Class].
//
// # Guarantees
//
//   - A refused call holds nothing and costs nothing.
//   - Every accepted call ends exactly once. It runs, expires, is cancelled or is
//     dropped by Close, and its caller or [OnDrop] is told which.
//   - Money is reserved before a call and settled after it, so a budget is exceeded
//     only by calls that cost more than they reserved. Shadow mode and Stores.FailOpen
//     give up this guarantee.
//   - A permit that is never ended frees its slot after Plan.Timeout.
//
// # What it does not promise
//
// Queued jobs live in memory; module contrib/riverqueue makes them durable. Shares are
// fair within one route or pool of one process. Rate limits and budgets are counted per
// process, unless [Stores] shares them.
//
// # Concurrency
//
// Everything is safe for concurrent use. No lock is held while your functions or a
// store run, so a hook may call the scheduler. Deadlines are measured on
// [Config].Clock, and every method first applies what has come due. A test on a mock
// clock therefore gets the same decisions every time, though hooks may run later on
// another goroutine. A context's deadline is in wall time, and is converted once, when
// the call is submitted.
package scheduler
