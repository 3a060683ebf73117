// Package riverqueue makes batch model calls durable, and fair by token cost
// across a fleet, on River and PostgreSQL.
//
// River alone is first in, first out, so one tenant's import delays everybody.
// A [Queue] is a River plugin: you keep your client, workers and transactional
// inserts. It inserts the jobs whose arguments implement [Args] as pending. One
// elected process releases them in deficit-round-robin order, a little ahead of
// the workers, and each then runs as a batch call of that replica's scheduler.
//
// # Guarantee
//
// A committed job is never lost: it runs, or stays visible as expired or
// cancelled. Tenants with jobs waiting in one River queue get real tokens in
// proportion to their weights. Waiting for quota or a budget uses no attempt,
// and a blocked tenant's jobs return to the queue so that others get the workers.
// Choosing a job takes a few index probes, whatever the backlog.
//
// # What it does not promise
//
// Delivery is at least once. A job whose process dies runs again when River
// rescues it; the provider bills both calls, and so does a shared budget.
//
// Transactions cannot see each other's jobs, so those that are open at once can
// together pass a tenant's bound. A change of the elected process forgets what
// tenants owe for the jobs that were just released.
//
// # Concurrency
//
// A Queue is safe for concurrent use, and has goroutines only inside Run and
// while a job is being worked.
package riverqueue
