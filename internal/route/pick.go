package route

import (
	"cmp"
	"hash/fnv"
	"math"
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/quota"
)

// memberSet holds members by their index in a pool.
type memberSet uint64

// MaxMembers is the most that a pool may have.
const MaxMembers = 64

// membership is a member's place in a pool.
type membership struct {
	index int
	rank  int
	model string
	hash  uint64 // of its name
	// served is the work that it has been given, over its size.
	served float64
	// typed and reported are its size, from its settings and from its replies.
	typed, reported size
}

// size is how much a quota allows: tokens, requests and slots. 0 is unknown.
type size [3]float64

func (s *size) lower(unit quota.Unit, limit float64) {
	kind := 0
	if unit == quota.Requests {
		kind = 1
	}
	if limit > 0 && unit != quota.OutputTokens {
		s[kind] = min(cmp.Or(s[kind], limit), limit)
	}
}

func sizeOf(s *Settings) size {
	typed := size{2: float64(s.MaxInFlight)}
	for _, l := range s.Limits {
		typed.lower(l.Unit, float64(l.Max)*float64(time.Minute)/float64(cmp.Or(l.Per, time.Minute)))
	}
	return typed
}

// measure goes by the limits as stated, and by nothing learned, so that replicas agree.
func (m *member) measure(limits []quota.Limit) {
	var stated size
	for _, l := range limits {
		stated.lower(l.Unit, float64(l.Limit))
	}
	if stated != (size{}) {
		m.reported = stated
	}
}

func (m *member) size(kind int) float64 { return cmp.Or(m.typed[kind], m.reported[kind]) }

// scale compares members by the first kind of size that any of them has. Those that
// lack it are taken to be average.
type scale struct {
	kind int
	mean float64
}

func (r *Route) scaleLocked() scale {
	for kind := range len(size{}) {
		var sum, known float64
		for _, m := range r.members {
			if size := m.size(kind); size > 0 {
				sum, known = sum+size, known+1
			}
		}
		if known > 0 {
			return scale{kind, sum / known}
		}
	}
	return scale{mean: 1}
}

func (s scale) weight(m *member) float64 { return cmp.Or(m.size(s.kind), s.mean) / s.mean }

// Affinity returns the Call.Affinity of a tenant's key. It is the same in every process.
func Affinity(tenant, key string) uint32 {
	if key == "" {
		return 0
	}
	return max(uint32(mix(hashOf(tenant)+mix(hashOf(key)))), 1)
}

func hashOf(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // a hash never fails
	return h.Sum64()
}

// mix spreads a change of any bit over all of them.
func mix(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	for range 3 {
		x = (x ^ x>>32) * odd
	}
	return x ^ x>>32
}

// claim orders the members of one rank for a call, lowest first. With an affinity it
// is weighted rendezvous hashing, under which a change of members moves few keys.
func (m *member) claim(a *Ask, s scale) float64 {
	if a.Affinity == 0 {
		return m.served
	}
	uniform := (float64(mix(m.hash+mix(uint64(a.Affinity)))>>11) + 1) / (1 << 53)
	return -math.Log(uniform) / s.weight(m)
}

// spreadLocked counts a call against its member, so that the members of a rank get
// work in proportion to their sizes. One that has had none for a while builds up no credit.
func (r *Route) spreadLocked(m *member) {
	if len(r.members) > 1 {
		for _, other := range r.members {
			if other.rank == m.rank {
				other.served = max(other.served, m.served-MaxMembers)
			}
		}
		m.served += 1 / r.scaleLocked().weight(m)
	}
}

// choice is where a call would go. If there is an Obstacle, member is the most hopeful.
type choice struct {
	member *member
	Obstacle
	// taken holds the members that are no use to the calls behind this one either.
	taken memberSet
}

// Trust is how readily a member is given a call.
type Trust uint8

// The degrees of trust.
const (
	trusted    Trust = iota
	Doubted          // it has failed the call once, and gets it again if no other has room
	Shunned          // it gets it again only if no other will have room soon
	silent           // it gets it only if no other can start it in time
	Distrusted       // a retry cannot help
)

func (a *Ask) trustIn(m *member, o *Obstacle) (trust Trust) {
	if o.Silent {
		trust = silent
	}
	for _, f := range a.Failed {
		if f.Route == m.route {
			trust = max(trust, f.Trust)
		}
	}
	return trust
}

// eligibleLocked returns the members that a call may use, which is none if it is in
// the wrong queue.
func (r *Route) eligibleLocked(a *Ask) []*member {
	switch named := a.Route.own; {
	case named.home.Load() != r:
		return nil
	case a.Route != r:
		return r.members[named.index : named.index+1]
	case a.Stateful:
		return r.members[:1]
	}
	return r.members
}

// pickLocked chooses the member for a call whose turn has come, leaving alone those
// that calls ahead of it are waiting for.
func (r *Route) pickLocked(a *Ask, promised memberSet, now timeline.Instant) (best choice) {
	members := r.eligibleLocked(a)
	if len(members) == 0 {
		return choice{Obstacle: Obstacle{Reason: Slots}}
	}
	if len(members) == 1 {
		return members[0].offer(a, promised, now)
	}
	var byTrust [Distrusted + 1]choice
	s := r.scaleLocked()
	for _, m := range members {
		c := m.offer(a, promised, now)
		byTrust[a.trustIn(m, &c.Obstacle)].merge(c, a, s)
	}
	left := a.Deadline.Sub(now)
	if best = byTrust[trusted]; best.member == nil || best.Reason != None {
		best.merge(byTrust[Doubted], a, s)
	}
	if best.member == nil || best.Repels(min(left, retryHint)) {
		best.merge(byTrust[Shunned], a, s)
	}
	if best.member == nil || best.Repels(left) {
		best.merge(byTrust[silent], a, s)
	}
	if best.member == nil {
		best = byTrust[Distrusted]
	}
	return best
}

func (m *member) offer(a *Ask, promised memberSet, now timeline.Instant) choice {
	c, self := choice{member: m, Obstacle: m.obstacleTo(a, now)}, memberSet(1)<<m.index
	if c.Reason == None && promised&self != 0 {
		c.Reason = Slots
	}
	if c.binds == everyone {
		c.taken = self
	}
	return c
}

// merge makes c the choice between its members and other's.
func (c *choice) merge(other choice, a *Ask, s scale) {
	switch {
	case other.member == nil:
	case c.member == nil || other.Reason == None && (c.Reason != None || other.member.precedes(c.member, a, s)):
		*c = other
	case c.Reason != None:
		if other.Sooner(c.Obstacle) {
			c.member = other.member
		}
		c.Obstacle, c.taken = c.either(other.Obstacle), c.taken|other.taken
	}
}

func (m *member) precedes(other *member, a *Ask, s scale) bool {
	if m.rank != other.rank {
		return m.rank < other.rank
	}
	return m.claim(a, s) < other.claim(a, s)
}
