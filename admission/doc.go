// Package admission enforces each tenant's own rate limits: requests per minute, tokens
// per minute and calls in flight. One tenant's runaway loop is then refused quickly,
// and does not use up the quota that all tenants share.
//
// [Limiter.Admit] never waits. It takes a request, a slot for a call in flight and the
// estimated tokens together, or it takes nothing and returns a [Refusal] that says when
// to try again. [Hold.Settle] frees the slot and replaces the estimate with the real
// count.
//
// # Guarantees
//
// A per-minute limit is a token bucket that holds one minute's allowance and refills
// evenly. With [Limits].FixedWindow, it is instead a fresh allowance for each minute on
// the clock. The arithmetic uses integers, so if nothing else happens, a call refused
// for requests or tokens passes after exactly RetryAfter.
//
// The Limiter counts what has been used, so limits may change from one call to the
// next: a tenant that has used 10 of 10 has 10 left when its limit becomes 20. Calls in
// flight are counted even while they have no limit.
//
// A call that used more than its estimate can leave its tenant in debt, which only the
// refill pays off. The debt survives a change of limits, a step of the clock and the
// removal of idle tenants. A call that used less than its estimate is refunded the
// difference, unless the bucket has been full since it started or its window has ended.
//
// # What it does not promise
//
// Rate limits do not share a quota fairly; package fairqueue does that. Fixed windows
// allow two allowances in quick succession, either side of a minute's end. Requests and
// tokens are not counted while they have no limit.
//
// # Concurrency
//
// A Limiter is safe for concurrent use and starts no goroutine. Replicas share their
// counts through a [Store], which is called with no lock held.
package admission
