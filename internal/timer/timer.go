// Package timer rings all of a scheduler's alarms from one timer of the injected
// clock, and lets a call apply what is due without waiting for that timer.
package timer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/internal/agenda"
	"github.com/llmsched/llmsched/internal/timeline"
)

// maxCatchUp is how many alarms one call rings before it leaves the rest to the
// timer's goroutine.
const maxCatchUp = 512

// Handler is told when its Alarm is due.
type Handler interface {
	// Ring does a small, bounded piece of work, and sets the alarm again if there
	// is more. Calls wait for it, so it must not block or run a user's code.
	Ring(now timeline.Instant)
}

// Alarm is embedded in a Handler. The zero value is not set.
type Alarm = agenda.Alarm[Handler]

// Timer is a set of alarms. Set and Clear may be called under any lock; the other
// methods under none.
type Timer struct {
	*timeline.Reader
	clock  clock.Clock
	driver timeline.Driver // set when an event loop owns the clock

	// Nothing is due before next. It rises only after a ring, so that a call which
	// finds it in the past waits for the ring under way.
	next    atomic.Int64
	behind  atomic.Bool // more is due than a call should ring
	ringing sync.Mutex

	mu      sync.Mutex
	alarms  agenda.Agenda[Handler]
	pending *clock.Timer
	wakeAt  timeline.Instant // moved earlier but never later, so Set seldom touches the clock
	stopped bool
}

// New returns a Timer with no alarm set.
func New(c clock.Clock) *Timer {
	t := &Timer{Reader: timeline.NewReader(c), clock: c, wakeAt: timeline.Never}
	t.driver, _ = c.(timeline.Driver)
	t.next.Store(int64(timeline.Never))
	return t
}

// Set makes the alarm ring at the given time, and at no other.
func (t *Timer) Set(a *Alarm, at timeline.Instant, owner Handler) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.alarms.Set(a, at, owner)
	if int64(at) < t.next.Load() {
		t.next.Store(int64(at))
	}
	t.armLocked()
}

// Clear unsets the alarm. It returns false if it has rung, is ringing or was never set.
func (t *Timer) Clear(a *Alarm) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	wasSet := a.At() != timeline.Never
	t.alarms.Clear(a)
	return wasSet
}

// CatchUp rings what is due, unless that is a lot, and returns the time.
func (t *Timer) CatchUp() timeline.Instant {
	now := t.Now()
	for rung := 0; t.Due(now) && !t.behind.Load() && t.ringOne(now); rung++ {
		if rung == maxCatchUp && t.driver == nil && !t.behind.Swap(true) {
			go t.wake(timeline.Never)
		}
	}
	return now
}

// Drain rings all that is due, so that whoever has moved a clock sees the result, and
// returns the time. On the system's clock it is CatchUp: a caller there cannot tell
// what is late from what has yet to come, and must not wait for others' alarms.
func (t *Timer) Drain() timeline.Instant {
	if t.IsSystem() {
		return t.CatchUp()
	}
	now := t.Now()
	for t.Due(now) && t.ringOne(now) {
		continue
	}
	return now
}

// Due reports whether an alarm may be waiting to be rung.
func (t *Timer) Due(now timeline.Instant) bool { return t.next.Load() <= int64(now) }

// Stop ends the use of the clock's timers, which would keep their owners in memory.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	t.disarmLocked()
}

func (t *Timer) wake(armedFor timeline.Instant) {
	for rung := 0; t.ringOne(t.Now()); rung++ {
		if rung == maxCatchUp {
			t.behind.Store(true)
		}
	}
	t.behind.Store(false)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.wakeAt == armedFor { // the clock has stepped back
		t.wakeAt = timeline.Never
	}
	t.armLocked()
}

// ringOne reports whether it found an alarm to ring.
func (t *Timer) ringOne(now timeline.Instant) bool {
	if t.driver == nil {
		t.ringing.Lock()
	} else if !t.ringing.TryLock() {
		return false // an event loop runs hooks inside a ring, and one has called back
	}
	defer t.ringing.Unlock()
	owner := t.pop(now)
	if owner == nil {
		return false
	}
	owner.Ring(now)
	return true
}

func (t *Timer) pop(now timeline.Instant) Handler {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := t.alarms.Next()
	t.next.Store(int64(next))
	if next <= now {
		return t.alarms.Pop()
	}
	if t.wakeAt <= now {
		t.wakeAt = timeline.Never
		t.armLocked()
	}
	return nil
}

func (t *Timer) armLocked() {
	at := t.alarms.Next()
	if at >= t.wakeAt || t.stopped {
		return
	}
	t.wakeAt = at
	wait := t.Until(at)
	if t.driver != nil {
		t.driver.WakeAfter(max(wait, 0), func() { t.wake(at) })
		return
	}
	for {
		t.disarmLocked()
		if wait <= 0 {
			// A mock's timer would not fire until the mock next moves.
			go t.wake(at)
			return
		}
		t.pending = t.clock.AfterFunc(wait, func() { t.wake(at) })
		// A mock can jump between the reading and the setting, which would leave
		// the timer late by the jump.
		setFor := wait
		if wait = t.Until(at); setFor-wait < time.Millisecond {
			return
		}
	}
}

func (t *Timer) disarmLocked() {
	if t.pending != nil {
		t.pending.Stop()
		t.pending = nil
	}
}
