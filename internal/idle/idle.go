// Package idle holds per-tenant state in a map that forgets what is no longer
// needed, so that memory follows the active tenants.
package idle

import (
	"iter"
	"maps"
	"runtime"
	"sync"
)

const (
	// probes is how many entries each insertion examines. With more than one,
	// forgetting outpaces growth once half of the entries are idle.
	probes = 2
	// smallMap is the size below which a map is not worth probing or shrinking.
	smallMap = 8
	// batch is how many entries Sweep examines before it lets others in.
	batch = 1024
)

// Map is a map that drops idle entries as new ones arrive. The zero value is
// empty and ready. Its owner's lock guards it.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int
	sweeps  int    // under way; the map is not replaced beneath one
	drops   uint64 // so far; each one outdates every Ref
}

// Get returns the entry for key, or the zero V.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// All yields the entries in no set order. The owner may release its lock
// between two of them.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.entries) }

// Put stores an entry, after dropping a few others for which isIdle is true.
// Which ones is random, so dropping an idle entry must change no decision.
func (m *Map[K, V]) Put(key K, value V, isIdle func(V) bool) {
	if m.entries == nil {
		m.entries = make(map[K]V)
	}
	if len(m.entries) >= smallMap {
		examined := 0
		for k, v := range m.entries {
			if isIdle(v) {
				m.drop(k)
			}
			if examined++; examined == probes {
				break
			}
		}
		m.shrink()
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// Delete drops the entry for key.
func (m *Map[K, V]) Delete(key K) {
	m.drop(key)
	m.shrink()
}

func (m *Map[K, V]) drop(key K) {
	delete(m.entries, key)
	m.drops++
}

// Sweep drops every idle entry. The caller holds the owner's lock, which Sweep
// releases now and then so that a large map stalls nobody.
func (m *Map[K, V]) Sweep(held sync.Locker, isIdle func(V) bool) {
	m.sweeps++
	examined := 0
	for k, v := range m.entries {
		if isIdle(v) {
			m.drop(k)
		}
		if examined++; examined%batch == 0 {
			held.Unlock()
			runtime.Gosched()
			held.Lock()
		}
	}
	m.sweeps--
	m.shrink()
}

// shrink replaces a map that is mostly empty: Go maps never give memory back.
func (m *Map[K, V]) shrink() {
	if m.sweeps > 0 || m.peak < smallMap || len(m.entries) > m.peak/4 {
		return
	}
	smaller := make(map[K]V, len(m.entries))
	maps.Copy(smaller, m.entries)
	m.entries, m.peak = smaller, len(smaller)
}
