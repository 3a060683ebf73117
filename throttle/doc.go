// Package throttle models one route's provider quota, and answers whether a
// call of some cost may start now and, if not, when.
//
// A provider's rate-limit headers are out of date when they arrive, and do not
// say how the limit refills, what a call is charged or who else uses the key. A
// [Throttle] learns those things from the replies, so that batch work can take
// all that the provider will give while interactive calls find room. Where
// headers do not tell the rate, it spaces calls evenly and raises the rate until
// one is refused. Where a server queues instead of refusing, it finds from the
// time to each reply how many calls the server runs at once.
//
// # Guarantees
//
// Every limit applies at once. A header counts from the moment its call was
// admitted, with all later calls on top, and the reply to an older call never
// overrules that to a newer one. Batch calls leave the reserve of each bucket
// and of the slots alone, except that a call too large to fit beside the
// reserve starts when the limit is nearly whole. The reserve of a window shrinks
// as it runs out. A call larger than a configured limit is refused at once, and
// one larger than a reported limit once the provider has refused its like. A 429
// stops both priorities until its retry time. Whatever the provider has said, a
// probe goes out within [Config.MaxPause].
//
// Before the first reply, interactive calls are not held back, and batch calls
// start with 8,000 tokens of input (from 3 to 50 calls, and fewer with a high
// output limit). That bound grows only as replies arrive. A route with configured limits, or with
// at most 16 batch slots, skips this.
//
// # What it does not promise
//
// A Throttle keeps no queue and does no waiting. It makes 429s rare, not
// impossible: it learns of others' use only from replies, and finds a limit
// that no header states only by reaching it.
//
// # Concurrency
//
// All methods are safe for concurrent use. The package starts no goroutine.
package throttle
