// Package fairqueue decides whose turn it is when tenants share one model quota.
//
// In a first-in, first-out queue, one tenant's import of 10,000 documents makes
// everyone else wait for hours. A [Queue] keeps each tenant's jobs in order and
// serves the tenants by deficit round robin (Shreedhar and Varghese, 1995), so
// that they get tokens, not jobs, in proportion to their weights.
//
// In each round a tenant earns Quantum times its weight. It is served while its
// deficit is positive, and is charged afterwards: the estimate at
// [Queue.Pop], and the difference from the real cost at [Hold.Settle].
//
// # Guarantee
//
// Take two tenants a and b that have jobs waiting, in one lane and not parked,
// throughout some interval. If each is charged S tokens in it, has weight w, and
// has no job above L tokens, then
//
//	|Sa/wa - Sb/wb| < 2*Quantum + La/wa + Lb/wb
//
// however long the interval is. The bound holds for real costs too, if each job
// is settled before the next Pop. Otherwise, add the error in the estimates that
// are open at once. Two tenants that arrive amid more than 64 others in one
// round can be a further job apart.
//
// A tenant's share does not depend on its number of users. Inside it, users that
// have jobs waiting are served by the same rule and with the same bound, each with
// weight 1. Each user's jobs keep their order.
//
// A tenant that is idle or parked builds up no credit, unless [Queue.Suspend]
// parked it. Its debt is kept until the
// rounds that others use have paid it off, or it has been away for
// Config.DebtLapse.
//
// Every job leaves exactly once: by Pop, by Remove or through Config.OnExpire.
//
// The work for a job is constant, amortised, whatever the number of tenants, the
// quantum, the weights or the job's size. It grows only with the number of lanes
// in use. A queue in a steady state does not allocate, unless jobs name users.
//
// # What it does not promise
//
// A Queue limits no rate: a tenant that is alone gets everything. It does not
// block, and does not outlive the process. A first job is served on trust, so
// anyone who can invent tenant names can invent shares.
//
// # Concurrency
//
// A Queue is safe for concurrent use and starts no goroutine. Config.Weight and
// Config.OnExpire run on the calling goroutine with no lock held, and may call
// the Queue. Calls of them from different goroutines can overlap.
package fairqueue
