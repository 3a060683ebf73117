package route

import (
	"cmp"
	"time"

	"github.com/llmsched/llmsched/throttle"
)

// retryHint is the retry time for what may clear at any moment.
const retryHint = time.Second

// Reason says what keeps a call from starting.
type Reason uint8

// The reasons.
const (
	None Reason = iota
	Quota
	Slots
	Paused
	Down
	OutOfCredit
	TooLarge
	NoWorker
)

// Obstacle is what keeps a call from starting on a route. The zero value is nothing.
type Obstacle struct {
	Reason Reason
	// Recheck is when to ask again. At 0, only the end of a call can clear it.
	Recheck time.Duration

	// Silent says that the route has stopped answering. That alone stops no call.
	Silent bool

	binds              scope
	atLeast, pausedFor time.Duration
}

// scope says whom an obstacle stops: all calls, calls like this one, or this tenant's.
type scope uint8

const (
	everyone scope = iota
	theCall        // and others like it
	theTenant
)

// either returns the obstacle of a call that may go once o or other has cleared.
func (o Obstacle) either(other Obstacle) Obstacle {
	if other.Sooner(o) {
		o, other = other, o
	}
	if other.Reason == TooLarge {
		return o
	}
	if o.down() && !other.down() {
		o, other = other, o // a call that can wait for one member is not refused for another
	}
	if other.Recheck > 0 {
		o.Recheck = min(cmp.Or(o.Recheck, other.Recheck), other.Recheck)
	}
	if other.down() {
		other.atLeast, other.pausedFor = other.Recheck, other.Recheck
	}
	o.pausedFor = min(max(o.atLeast, o.pausedFor), max(other.atLeast, other.pausedFor))
	o.atLeast, o.binds = min(o.atLeast, other.atLeast), min(o.binds, other.binds)
	o.Silent = o.Silent && (other.Silent || other.down())
	return o
}

func (o Obstacle) down() bool { return o.Reason == Down || o.Reason == OutOfCredit }

// RetryAfter returns the retry time of a refusal, which is 0 if waiting will not help.
func (o Obstacle) RetryAfter() time.Duration {
	switch {
	case o.Reason == TooLarge:
		return 0
	case o.Recheck == 0:
		return retryHint
	}
	return max(o.Recheck, o.atLeast)
}

// Sooner reports whether o will clear before other.
func (o Obstacle) Sooner(other Obstacle) bool {
	a, b := o.RetryAfter(), other.RetryAfter()
	return a != 0 && (b == 0 || a < b)
}

// Repels reports whether the obstacle will outlast the time that a call has left, or
// the route is down or silent, so that the call should try a fallback.
func (o Obstacle) Repels(left time.Duration) bool {
	return o.Reason == TooLarge || o.down() || o.Silent || o.Reason != None && max(o.atLeast, o.pausedFor) > left
}

// Threatens reports whether a call with this much time left should try a fallback
// that has room now. The end of another call may yet let it start in time.
func (o Obstacle) Threatens(left time.Duration) bool { return o.Repels(left) || o.Recheck > left }

// Defeats reports whether a call with nowhere else to go should be refused now.
// Batch work waits out most things, but a blocked caller is not kept through a
// pause that outlasts its deadline.
func (o Obstacle) Defeats(priority throttle.Priority, blocked bool, left time.Duration) bool {
	switch {
	case o.Reason == TooLarge:
		return true
	case priority == throttle.Interactive:
		return o.down() || o.Reason != None && o.atLeast > left
	}
	return o.Reason == Paused && o.atLeast > left && blocked
}
