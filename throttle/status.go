package throttle

import (
	"time"

	"github.com/llmsched/llmsched/quota"
)

// Status is what a Throttle believes at one moment.
type Status struct {
	// Limits holds the configured limits, then those that the provider reports.
	Limits []LimitStatus
	// PausedFor is what [Throttle.PausedFor] returns.
	PausedFor time.Duration
	// InFlight is the number of calls that have not ended.
	InFlight int
	// ReserveInUse is the share of the reserve that is spent, from 0 to 1, in
	// the limit or the slots where that is highest.
	ReserveInUse float64
	// Pace is the rate, in calls per second, that was learned from refusals and at
	// which calls are now spaced. It is 0 if calls are not being spaced.
	Pace float64
	// Concurrency is the number of calls in flight at which batch work waits,
	// because the server was seen to queue. It is 0 until a queue has been seen.
	Concurrency int
}

// LimitStatus is one limit as the Throttle models it.
type LimitStatus struct {
	Unit             quota.Unit
	Limit, Remaining int64
	// Window is the time in which the whole limit comes back.
	Window time.Duration
	// FixedWindow is true if it comes back all at once.
	FixedWindow bool
	// Configured is true for a limit from [Config.Limits].
	Configured bool
}

// Status returns the state of the model.
func (t *Throttle) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.clock.Now()

	s := Status{PausedFor: max(t.pause.asked.Sub(now), 0), InFlight: int(t.inFlight.calls)}
	if reserved := t.slots[Interactive] - t.slots[Batch]; reserved > 0 {
		s.ReserveInUse = float64(s.InFlight-t.slots[Batch]) / float64(reserved)
	}
	for i, meters := range [...][]*meter{t.configured, t.reported} {
		for _, m := range meters {
			m.advance(now, t.sent.calls)
			s.Limits = append(s.Limits, LimitStatus{
				Unit: m.unit, Limit: whole(m.limit), Remaining: whole(m.level[Interactive]),
				Window: m.refill.window, FixedWindow: m.refill.fixed, Configured: i == 0,
			})
			if t.reserve > 0 {
				s.ReserveInUse = max(s.ReserveInUse, 1-m.level[Interactive]/(t.reserve*m.limit))
			}
		}
	}
	s.ReserveInUse = min(max(s.ReserveInUse, 0), 1)
	s.Pace = t.pacer.advance(now)
	if t.learning && t.concurrency.queues {
		s.Concurrency = int(t.concurrency.window)
	}
	return s
}

// Idle reports whether a new Throttle could take this one's place without
// forgiving anything: no call is in flight, and no pause or limit is in force.
func (t *Throttle) Idle() bool {
	s := t.Status()
	for _, limit := range s.Limits {
		if limit.Remaining < limit.Limit {
			return false
		}
	}
	return s.InFlight == 0 && s.PausedFor == 0 && s.Pace == 0
}

func whole(units float64) int64 { return int64(min(max(units+epsilon, 0), 1<<62)) }
