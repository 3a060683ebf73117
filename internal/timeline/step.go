package timeline

import (
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// Step is a clock that stands still until it is set. A route gives one to its
// throttle, breaker and queues, so that all parts of a decision see the same time
// and none reads the real clock under the route's lock.
type Step struct {
	clock.Clock
	now atomic.Int64
}

// NewStep returns a Step that has yet to be set, and leaves its timers to c.
func NewStep(c clock.Clock) *Step { return &Step{Clock: c} }

// Set moves the Step on to now, unless it is there already, and returns its time.
func (s *Step) Set(now Instant) Instant {
	return raise(&s.now, now)
}

// Now returns the time that was last set.
func (s *Step) Now() time.Time { return time.Unix(0, s.now.Load()) }
