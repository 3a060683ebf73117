package idle

import "unsafe"

// Ref remembers the entry of one key in one Map, so that its holder need not look it up
// again. Owner is the type that has the Map, so that the compiler keeps each Ref to its
// own kind of entry. The zero value remembers nothing. The lock of the Map guards it.
type Ref[Owner any] struct {
	entry unsafe.Pointer // the holder cannot name its type, which another package keeps private
	valid uint64         // one more than the Map's drops, when it was looked up
}

// Find is Get through a Ref, which may be nil.
func Find[Owner, T any](m *Map[string, *T], key string, ref *Ref[Owner]) *T {
	if ref != nil && ref.valid == m.drops+1 {
		return (*T)(ref.entry)
	}
	entry := m.entries[key]
	if ref != nil && entry != nil {
		*ref = Ref[Owner]{unsafe.Pointer(entry), m.drops + 1}
	}
	return entry
}
