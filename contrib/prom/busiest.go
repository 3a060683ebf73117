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

	ballotsPerSeat = 64
	formerPerSeat  = 8
	// A challenger needs this many times a member's usual activity, and this share
	// of an average seat's. Every change of member is new series for Prometheus to keep.
	margin = 2
	quorum = 0.1
)

// labelOf maps names to label values one to one, and none to "other".
func labelOf(name string) string {
	if name == "" || name == other || name[0] == '"' || !utf8.ValidString(name) {
		return strconv.Quote(name)
	}
	return name
}

// roster keeps counts of type T for the busiest names, and one more for all the
// others. Its memory is fixed. Its owner's lock guards it.
type roster[T any] struct {
	seats   int
	members map[string]*member[T]
	others  T
	former  []*member[T] // oldest first

	// Each ballot runs a Boyer-Moore majority vote among the names that hash to
	// it. The seed changes at each election, so two busy names collide only once.
	ballots []ballot
	seed    maphash.Seed
	total   float64 // all activity since the last election
}

type member[T any] struct {
	name          string
	counts        T
	recent, usual float64 // activity since the last election, and its moving average
}

type ballot struct {
	name string
	lead float64
}

func newRoster[T any](seats int) *roster[T] {
	return &roster[T]{
		seats: seats, members: make(map[string]*member[T]),
		ballots: make([]ballot, seats*ballotsPerSeat), seed: maphash.MakeSeed(),
	}
}

// note records a name's activity, and returns the counts that stand for it now.
func (r *roster[T]) note(name string, activity float64) *T {
	r.total += activity
	m := r.members[name]
	if m == nil && len(r.members) < r.seats {
		m = r.seat(strings.Clone(name)) // it may be a slice of a whole request
	}
	if m != nil {
		m.recent += activity
		return &m.counts
	}
	switch b := &r.ballots[maphash.String(r.seed, name)%uint64(len(r.ballots))]; {
	case b.name == name:
		b.lead += activity
	case b.lead >= activity:
		b.lead -= activity
	default:
		*b = ballot{strings.Clone(name), activity - b.lead}
	}
	return &r.others
}

func (r *roster[T]) seat(name string) *member[T] {
	m := &member[T]{name: name}
	if i := slices.IndexFunc(r.former, func(m *member[T]) bool { return m.name == name }); i >= 0 {
		m = r.former[i]
		r.former = slices.Delete(r.former, i, i+1)
	}
	r.members[name] = m
	return m
}

// names returns the members' names.
func (r *roster[T]) names() []string { return slices.Collect(maps.Keys(r.members)) }

// read copies the counts by label value, after an election if asked. Those who
// leave are included, so that their last counts are scraped, and so are those who
// come, so that their first are seen as a rise.
func (r *roster[T]) read(electing bool) map[string]*T {
	members := slices.Collect(maps.Values(r.members))
	if electing {
		members = append(members, r.elect(members)...)
	}
	counts := map[string]*T{other: new(r.others)}
	for _, m := range members {
		counts[labelOf(m.name)] = new(m.counts)
	}
	return counts
}

// elect gives the seats of the quietest members to much busier names, and returns those.
func (r *roster[T]) elect(members []*member[T]) (elected []*member[T]) {
	for _, m := range members {
		m.usual, m.recent = max(m.recent, (m.usual+m.recent)/2), 0
	}
	slices.SortFunc(members, func(a, b *member[T]) int { return cmp.Compare(a.usual, b.usual) })
	challengers := slices.DeleteFunc(r.ballots, func(b ballot) bool { return b.lead <= quorum*r.total/float64(r.seats) })
	slices.SortFunc(challengers, func(a, b ballot) int { return cmp.Compare(b.lead, a.lead) })
	for i, b := range challengers {
		if i == len(members) || b.lead <= margin*members[i].usual {
			break
		}
		delete(r.members, members[i].name)
		r.former = append(r.former, members[i])
		m := r.seat(b.name)
		m.usual = b.lead
		elected = append(elected, m)
	}
	r.former = slices.Delete(r.former, 0, max(len(r.former)-r.seats*formerPerSeat, 0))
	clear(r.ballots)
	r.seed, r.total = maphash.MakeSeed(), 0
	return elected
}
