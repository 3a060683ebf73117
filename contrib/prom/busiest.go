package prom

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	other = "other"

	candidatesPerMember = 64
	formerPerMember     = 8
	// To replace a member, a name needs this many times its usual activity, and this share
	// of the average member's. Every change of member is new series for Prometheus to keep.
	margin   = 2
	minShare = 0.1
)

// labelOf maps names to label values one to one, and none to "other".
func labelOf(name string) string {
	if name == "" || name == other || name[0] == '"' || !utf8.ValidString(name) {
		return strconv.Quote(name)
	}
	return name
}

// busiest keeps counts of type T for the busiest names, and one more for all the
// others. Its memory is fixed. Its owner's lock guards it.
type busiest[T any] struct {
	size    int
	members map[string]*member[T]
	others  T
	former  []*member[T] // oldest first

	// Each candidate comes from a Boyer-Moore majority vote among the names that hash to
	// it. The seed changes at each revision, so two busy names collide only once.
	candidates []candidate
	seed       maphash.Seed
	total      float64 // all activity since the last revision
}

type member[T any] struct {
	name          string
	counts        T
	recent, usual float64 // activity since the last revision, and its moving average
}

type candidate struct {
	name string
	lead float64
}

func newBusiest[T any](size int) *busiest[T] {
	return &busiest[T]{
		size: size, members: make(map[string]*member[T]),
		candidates: make([]candidate, size*candidatesPerMember), seed: maphash.MakeSeed(),
	}
}

// note records a name's activity, and returns the counts that stand for it now.
func (r *busiest[T]) note(name string, activity float64) *T {
	r.total += activity
	m := r.members[name]
	if m == nil && len(r.members) < r.size {
		m = r.add(strings.Clone(name)) // it may be a slice of a whole request
	}
	if m != nil {
		m.recent += activity
		return &m.counts
	}
	switch b := &r.candidates[maphash.String(r.seed, name)%uint64(len(r.candidates))]; {
	case b.name == name:
		b.lead += activity
	case b.lead >= activity:
		b.lead -= activity
	default:
		*b = candidate{strings.Clone(name), activity - b.lead}
	}
	return &r.others
}

func (r *busiest[T]) add(name string) *member[T] {
	m := &member[T]{name: name}
	if i := slices.IndexFunc(r.former, func(m *member[T]) bool { return m.name == name }); i >= 0 {
		m = r.former[i]
		r.former = slices.Delete(r.former, i, i+1)
	}
	r.members[name] = m
	return m
}

// names returns the members' names.
func (r *busiest[T]) names() []string { return slices.Collect(maps.Keys(r.members)) }

// read copies the counts by label value, after a revision if asked. Those who
// leave are included, so that their last counts are scraped, and so are those who
// come, so that their first are seen as a rise.
func (r *busiest[T]) read(revising bool) map[string]*T {
	members := slices.Collect(maps.Values(r.members))
	if revising {
		members = append(members, r.revise(members)...)
	}
	counts := map[string]*T{other: new(r.others)}
	for _, m := range members {
		counts[labelOf(m.name)] = new(m.counts)
	}
	return counts
}

// revise replaces the quietest members with much busier names, and returns those.
func (r *busiest[T]) revise(members []*member[T]) (added []*member[T]) {
	for _, m := range members {
		m.usual, m.recent = max(m.recent, (m.usual+m.recent)/2), 0
	}
	slices.SortFunc(members, func(a, b *member[T]) int { return cmp.Compare(a.usual, b.usual) })
	challengers := slices.DeleteFunc(r.candidates, func(b candidate) bool { return b.lead <= minShare*r.total/float64(r.size) })
	slices.SortFunc(challengers, func(a, b candidate) int { return cmp.Compare(b.lead, a.lead) })
	for i, b := range challengers {
		if i == len(members) || b.lead <= margin*members[i].usual {
			break
		}
		delete(r.members, members[i].name)
		r.former = append(r.former, members[i])
		m := r.add(b.name)
		m.usual = b.lead
		added = append(added, m)
	}
	r.former = slices.Delete(r.former, 0, max(len(r.former)-r.size*formerPerMember, 0))
	clear(r.candidates)
	r.seed, r.total = maphash.MakeSeed(), 0
	return added
}
