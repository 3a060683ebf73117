package route

import (
	"time"

	"github.com/llmsched/llmsched/internal/failure"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/throttle"
)

const (
	// shedMemory is how long a witness vouches for later 503s.
	shedMemory = 5 * time.Minute
	// shedGrace is how long 503s are excused while a witness may still come.
	shedGrace = 30 * time.Second
)

// shedding decides whose fault the 503s are that look like a limiter's. They are the
// route's, and may slow its pace, once two tenants have drawn one or a request that
// drew one has succeeded. One tenant's bad requests therefore slow nobody.
type shedding struct {
	tenant   string           // the last to draw one
	heard    timeline.Instant // it counts until then
	cleared  string           // a tenant whose request went through on a later attempt
	trusted  timeline.Instant // until then
	shared   timeline.Instant // two tenants have drawn one, which counts until then
	excusing timeline.Instant
}

// Shed reports whether the attempt drew a 503 that looks like a limiter's.
func (s *Seat) Shed() bool { return s.quota.Shed() }

// excuses reports whether a call's failure is to be taken for a rate limit, not an outage.
func (s *shedding) excuses(hold *throttle.Hold, now timeline.Instant) bool {
	return hold.Shed() && (now >= s.heard || now < max(s.excusing, s.shared, s.trusted))
}

// spares reports whether a retry needs no budget, as that of a rate limit does not. Until
// there is a witness, that holds only for batch work, which the throttle holds back.
func (s *shedding) spares(seat *Seat, now timeline.Instant) bool {
	return s.excuses(&seat.quota, now) && (seat.batch || now < max(s.shared, s.trusted))
}

// judge takes note of an attempt's end, before its hold is settled, and may lift its blame.
func (s *shedding) judge(seat *Seat, end *Ending, now timeline.Instant) {
	hold := &seat.quota
	if end.Repeated && end.Blame == failure.Success {
		s.cleared, s.trusted = seat.tenant, now.Add(shedMemory)
	}
	if !hold.Shed() || end.Blame != failure.Provider {
		return
	}
	if now >= s.heard {
		s.excusing = now.Add(shedGrace)
	} else if s.tenant != seat.tenant {
		s.shared = now.Add(shedGrace)
	}
	s.tenant, s.heard = seat.tenant, now.Add(shedMemory)
	if s.excuses(hold, now) {
		end.Blame = failure.Nobody
	}
	if now < s.shared || now < s.trusted && s.cleared == seat.tenant {
		hold.ConfirmShed()
	}
}
