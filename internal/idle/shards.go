package idle

import "sync"

// ShardCount is how many ways per-tenant state is split, so that calls of
// different tenants seldom meet at a lock.
const ShardCount = 64

// ShardOf returns a key's shard, below ShardCount. The hash is FNV-1a, which has
// no seed, so that a simulation repeats exactly.
func ShardOf(key string) int {
	hash := uint32(2166136261)
	for i := range len(key) {
		hash = (hash ^ uint32(key[i])) * 16777619
	}
	return int((hash ^ hash>>16) % ShardCount)
}

// Shard is a Map with the lock that guards it and its values.
type Shard[V any] struct {
	sync.Mutex
	Map[string, V]
	_ [24]byte // fills a cache line
}

// Shards is a Map split by ShardOf. The zero value is empty and ready.
type Shards[V any] [ShardCount]Shard[V]

// Of returns the shard of a key, unlocked.
func (s *Shards[V]) Of(key string) *Shard[V] { return &s[ShardOf(key)] }

// Len returns the number of entries.
func (s *Shards[V]) Len() (n int) {
	for i := range s {
		s[i].Lock()
		n += s[i].Len()
		s[i].Unlock()
	}
	return n
}

// Sweep drops every idle entry. It calls isIdle under the entry's lock.
func (s *Shards[V]) Sweep(isIdle func(V) bool) {
	for i := range s {
		s[i].Lock()
		s[i].Sweep(&s[i], isIdle)
		s[i].Unlock()
	}
}
