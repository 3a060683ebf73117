// Package redisstore keeps limits in Redis, so that all replicas of a service share
// them. It shares tenants' and users' rate limits, budgets and alerts, the pause of a
// route after a 429, and notices that a plan has changed. It needs Redis 6.2 or later,
// as a single server, behind Sentinel or as a Cluster.
//
// # Guarantees
//
// Each operation is one atomic script that uses the server's clock. A call costs two
// round trips to admit and two to settle, and concurrent operations share pipelines. An
// operation that is repeated after a lost reply counts once. Money is exact in all 64
// bits.
//
// If a replica dies, its in-flight slots are freed when their leases end, and its holds
// are charged at their estimates. Keys have a prefix and a version. All keys expire,
// except those of a Lifetime budget with no ForgetAfter.
//
// Every method returns when its context ends, whatever the client's options.
//
// # What it does not promise
//
// Redis can lose writes in a restart, a failover or a flush. Rate limits then start
// afresh, and calls under way lose their holds. Spend is restored from Config.Table;
// without one, the loss is reported as [ErrLost]. An evicted key is not noticed, so set
// maxmemory-policy to noeviction.
//
// # Concurrency
//
// A Store is safe for concurrent use. It has goroutines only while it is busy, and needs
// no closing.
package redisstore
