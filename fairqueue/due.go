package fairqueue

import (
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/wheel"
)

// Park skips a tenant's jobs for d, or until Unpark, and replaces any earlier Park. The
// jobs can still expire, and the tenant does not get back the turns that it misses. It
// ends when the tenant's last job leaves, so a tenant with no jobs cannot be parked.
func (q *Queue[T]) Park(tenant string, d time.Duration) {
	q.lock()
	defer q.mu.Unlock()
	t := q.tenants.Get(tenant)
	switch {
	case t == nil || t.Value.queued == 0:
	case d > 0:
		q.parkLocked(t, q.now.Add(d), false)
	case t.Filed():
		q.unparkLocked(t)
	}
}

// Suspend skips a tenant's jobs until Unpark. Unlike with Park, the tenant makes up the
// turns that it misses. Use it for a short wait that is not the tenant's fault.
func (q *Queue[T]) Suspend(tenant string) {
	q.lock()
	defer q.mu.Unlock()
	if t := q.tenants.Get(tenant); t != nil && t.Value.queued > 0 {
		q.parkLocked(t, timeline.Never, true)
	}
}

// Unpark ends a tenant's park or suspension, if it has one.
func (q *Queue[T]) Unpark(tenant string) { q.Park(tenant, 0) }

// Expire reports the jobs whose deadlines have passed and ends the parks that
// are over. Methods that look at jobs do the same first, so only a queue that
// is otherwise left alone needs it: see NextDue.
func (q *Queue[T]) Expire() {
	q.lock()
	defer q.mu.Unlock()
}

// NextDue returns how soon Expire should be called, and false if no job is
// waiting. It may be early, but is never late. It calls no hook.
func (q *Queue[T]) NextDue() (time.Duration, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queued == 0 {
		return 0, false
	}
	return max(q.nextDue.Sub(q.readClockLocked()), 0), true
}

func (q *Queue[T]) parkLocked(t *wheel.Entry[tenant[T]], until timeline.Instant, suspend bool) {
	if t.Filed() {
		q.unparkLocked(t)
	}
	if t.Value.suspended = suspend; !suspend {
		q.competing--
	}
	for f := &t.Value.flows; f != nil; f = f.Value.sibling {
		if f.Filed() {
			q.leaveLocked(f)
		}
	}
	q.parks.Add(t, keyOf(until))
	q.nextDue = min(q.nextDue, until)
}

func (q *Queue[T]) unparkLocked(t *wheel.Entry[tenant[T]]) {
	q.parks.Remove(t)
	if !t.Value.suspended {
		q.competing++
		q.rejoinLocked(&t.Value)
	}
	for f := &t.Value.flows; f != nil; f = f.Value.sibling {
		if f.Value.head != nil {
			q.enterLocked(f)
		}
	}
	t.Value.suspended = false
}

func (q *Queue[T]) readClockLocked() timeline.Instant {
	q.now = q.clock.Now()
	return q.now
}

// lock takes the lock and applies what has come due. It reports expired jobs
// before the caller changes anything, so a hook that panics loses no other job.
func (q *Queue[T]) lock() {
	q.mu.Lock()
	for q.readClockLocked() >= q.nextDue {
		expired := q.applyDueLocked()
		if len(expired) == 0 {
			return
		}
		q.mu.Unlock()
		q.report(expired)
		q.mu.Lock()
	}
}

func (q *Queue[T]) applyDueLocked() (expired []Job[T]) {
	now := keyOf(q.now)
	for n := q.deadlines.Due(now); n != nil; n = q.deadlines.Due(now) {
		if q.config.OnExpire != nil {
			expired = append(expired, describe(n, q.now))
		}
		q.discardLocked(n)
	}
	for t := q.parks.Due(now); t != nil; t = q.parks.Due(now) {
		q.unparkLocked(t)
	}
	q.nextDue = min(horizon(&q.deadlines), horizon(&q.parks))
	return expired
}

// report goes on to the remaining jobs even if the hook panics for one.
func (q *Queue[T]) report(expired []Job[T]) {
	defer func() {
		if len(expired) > 0 {
			q.report(expired)
		}
	}()
	for len(expired) > 0 {
		job := expired[0]
		expired = expired[1:]
		q.config.OnExpire(job)
	}
}

func horizon[V any](w *wheel.Wheel[V]) timeline.Instant {
	if w.Empty() {
		return timeline.Never
	}
	return instantOf(w.Horizon())
}

func keyOf(at timeline.Instant) uint64 { return uint64(at) }

func instantOf(key uint64) timeline.Instant { return timeline.Instant(key) }
