// Package sqlstore keeps budgets and the usage table in SQLite or PostgreSQL,
// so that a restart resets no cap and every total can be traced to its calls.
//
// A [Store] is a [spendcap.Store]. [OpenSQLite] keeps it in one file, for the
// processes of one machine; [OpenPostgres] shares it between replicas. Both
// create and migrate the tables, safely when several processes start together.
// docs/reference/formats.md describes the tables and gives SQL for them.
//
// # Guarantees
//
// A write that returned no error has been committed, and survives a crash as far
// as the disk honours fsync. A write that failed may have been committed too;
// repeating it counts once. Calls that race for a budget never pass it, however
// many processes they come from. A hold whose process died is charged at its
// estimate when its lease ends, by the next process that uses the database.
//
// # Limits
//
// Each process gathers its concurrent calls into one transaction, and the
// transactions of all processes take turns. Throughput therefore grows with the
// number of concurrent calls, not with the number of replicas. A replica that
// freezes in its turn holds the others up until PostgreSQL ends its session,
// after five seconds. Records are never deleted.
//
// # Concurrency
//
// A Store is safe for concurrent use. It runs one goroutine, until Close.
// Methods return when their context ends, and a write is given up after 30
// seconds in any case.
package sqlstore
