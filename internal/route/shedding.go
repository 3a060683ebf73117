package route

import (
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

const (
	// shedMemory is how long a 503, or a success after one, counts as evidence.
	shedMemory = 5 * time.Minute
	// shedGrace is how long 503s are excused while a witness may still come.
	shedGrace = 30 * time.Second
)

// shedding decides whose fault it is when a 503 looks like a proxy shedding load. Such
// 503s are the route's, and may slow its pace, once there is a witness (see blame.go)
// or a request that got one has succeeded on a later attempt. One tenant's bad requests
// therefore slow nobody else.
type shedding struct {
	recent run // of such 503s
	// A first 503 is excused until graceEnds, since a witness may still come.
	graceEnds timeline.Instant
	// One tenant's 503 has followed another's, which counts until witnessedUntil.
	witnessedUntil timeline.Instant
	// A request of the cleared tenant succeeded on a later attempt, which counts until clearedUntil.
	cleared      string
	clearedUntil timeline.Instant
}

// Shed reports whether the attempt drew a 503 that looks like a limiter's.
func (s *Seat) Shed() bool { return s.quota.Shed() }

// excuses reports whether a call's failure is to be taken for a rate limit, not an outage.
func (s *shedding) excuses(hold *throttle.Hold, now timeline.Instant) bool {
	return hold.Shed() && (now >= s.recent.until || now < max(s.graceEnds, s.witnessedUntil, s.clearedUntil))
}

// spares reports whether a retry needs no budget, as that of a rate limit does not. Until
// there is a witness, that holds only for batch work, which the throttle holds back.
func (s *shedding) spares(seat *Seat, now timeline.Instant) bool {
	return s.excuses(&seat.quota, now) && (seat.batch || now < max(s.witnessedUntil, s.clearedUntil))
}

// judge takes note of an attempt's end, before its hold is settled, and may lift its blame.
func (s *shedding) judge(seat *Seat, end *Ending, now timeline.Instant) {
	hold := &seat.quota
	if end.Repeated && end.Blame == failure.Success {
		s.cleared, s.clearedUntil = seat.tenant, now.Add(shedMemory)
	}
	if !hold.Shed() || end.Blame != failure.Provider {
		return
	}
	if now >= s.recent.until {
		s.graceEnds = now.Add(shedGrace)
	}
	// A tenant cannot prolong the evidence by repeating its own 503.
	repeats := s.recent.tenant == seat.tenant
	if s.recent.add(seat.tenant, now, now.Add(shedMemory)) && !repeats {
		s.witnessedUntil = now.Add(shedGrace)
	}
	if s.excuses(hold, now) {
		end.Blame = failure.Nobody
	}
	if now < s.witnessedUntil || now < s.clearedUntil && s.cleared == seat.tenant {
		hold.ConfirmShed()
	}
}
