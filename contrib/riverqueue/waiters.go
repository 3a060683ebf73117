package riverqueue

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	// grace is how long a job may wait in a worker before anyone asks why, and
	// how often it is asked after that.
	grace = 100 * time.Millisecond
	// maxExpectedWait is the longest expected wait for which a job keeps its worker.
	maxExpectedWait = 2 * time.Second
	// maxWorkerWait lets a large call gather a minute's quota, and still keeps a waiting
	// job from looking stuck to River.
	maxWorkerWait = 2 * time.Minute
)

// waiters watches the jobs that hold one of this process's workers while they wait
// for the scheduler, and evicts those that would hold it for too long. Some
// must stay, or quota would go unused as it comes free.
type waiters struct {
	mu      sync.Mutex
	tenants map[string]*tenantWaiters // by tenant
	kept    int                       // tenants that the last sweep left
}

type tenantWaiters struct {
	waiting []*waiter // oldest first
	present int       // waiting or running

	// Both fade over maxExpectedWait. Their ratio is the tenant's pace while it has jobs
	// waiting, which time spent with none must not lower.
	starts, waitedSeconds float64
	updated               time.Time

	seen   obstacle
	looked time.Time
}

// waiter is one job that holds a worker. The lock of waiters guards it.
type waiter struct {
	waiters       *waiters
	tenantWaiters *tenantWaiters
	evict         func()
	look          func() obstacle
	timer         *time.Timer

	since                   time.Time
	retrying, evicted, left bool
	seen                    obstacle
}

// enter adds a waiting job. look says what the tenant is waiting for.
func (l *waiters) enter(tenant string, evict func(), look func() obstacle) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.tenants[tenant]
	if r == nil {
		l.sweepLocked()
		r = new(tenantWaiters)
		l.tenants[tenant] = r
	}
	s := &waiter{waiters: l, tenantWaiters: r, evict: evict, look: look, since: time.Now()}
	s.timer = time.AfterFunc(grace, s.review)
	r.update()
	r.waiting = append(r.waiting, s)
	r.present++
	return s
}

// sweepLocked forgets the tenants with no job each time that the map has doubled.
func (l *waiters) sweepLocked() {
	if len(l.tenants) < 2*l.kept {
		return
	}
	maps.DeleteFunc(l.tenants, func(_ string, r *tenantWaiters) bool {
		return r.present == 0 && time.Since(r.updated) > maxExpectedWait
	})
	// A Go map never gives memory back.
	l.tenants, l.kept = maps.Collect(maps.All(l.tenants)), len(l.tenants)
}

// update must precede every change to waiting.
func (r *tenantWaiters) update() {
	now := time.Now()
	kept := math.Exp(-now.Sub(r.updated).Seconds() / maxExpectedWait.Seconds())
	r.starts, r.waitedSeconds, r.updated = r.starts*kept, r.waitedSeconds*kept, now
	if len(r.waiting) > 0 {
		r.waitedSeconds += maxExpectedWait.Seconds() * (1 - kept)
	}
}

// capacity returns how many of the tenant's jobs should start within maxExpectedWait.
func (r *tenantWaiters) capacity() float64 {
	r.update()
	return maxExpectedWait.Seconds() * r.starts / max(r.waitedSeconds, grace.Seconds())
}

// start ends the wait, and reports false if an eviction came first.
func (s *waiter) start() bool {
	s.waiters.mu.Lock()
	defer s.waiters.mu.Unlock()
	s.stopWaitingLocked()
	s.tenantWaiters.starts++
	return !s.evicted
}

// waitAgain follows a failed run of the worker, which the scheduler may retry.
// Such a job is not evicted to thin the line: it would come back as a first
// attempt, and so get round the scheduler's bound on retries.
func (s *waiter) waitAgain() {
	s.waiters.mu.Lock()
	defer s.waiters.mu.Unlock()
	s.retrying, s.since = true, time.Now()
	s.tenantWaiters.update()
	s.tenantWaiters.waiting = append(s.tenantWaiters.waiting, s)
	s.timer.Reset(grace)
}

// leave returns what the job was last seen waiting for. It may be called again.
func (s *waiter) leave() (seen obstacle, evicted bool) {
	s.waiters.mu.Lock()
	defer s.waiters.mu.Unlock()
	if !s.left {
		s.left = true
		s.tenantWaiters.present--
		s.stopWaitingLocked()
	}
	return s.seen, s.evicted
}

func (s *waiter) stopWaitingLocked() {
	s.timer.Stop()
	s.tenantWaiters.update()
	if i := slices.Index(s.tenantWaiters.waiting, s); i >= 0 {
		s.tenantWaiters.waiting = slices.Delete(s.tenantWaiters.waiting, i, i+1)
	}
}

func (s *waiter) review() {
	seen := s.obstacle()
	s.waiters.mu.Lock()
	defer s.waiters.mu.Unlock()
	place := slices.Index(s.tenantWaiters.waiting, s)
	if place < 0 || time.Since(s.since) < grace { // this wait is over, or is a later one
		return
	}
	s.seen = seen
	if s.evicted = !s.mayStayLocked(place); s.evicted {
		s.stopWaitingLocked()
		s.evict()
	} else {
		s.timer.Reset(grace)
	}
}

// obstacle shares one look between a tenant's jobs, since it can reach a store.
func (s *waiter) obstacle() obstacle {
	r := s.tenantWaiters
	s.waiters.mu.Lock()
	seen, fresh := r.seen, time.Since(r.looked) < grace
	s.waiters.mu.Unlock()
	if fresh {
		return seen
	}
	seen = s.look()
	s.waiters.mu.Lock()
	defer s.waiters.mu.Unlock()
	r.seen, r.looked = seen, time.Now()
	return seen
}

func (s *waiter) mayStayLocked(place int) bool {
	stayed := time.Since(s.since)
	switch s.seen.reason {
	case 0, scheduler.ReasonProviderQuota, scheduler.ReasonSlots, scheduler.ReasonStore:
		// The line is moving: keep as many as will soon start, and always the oldest.
		return stayed < maxWorkerWait && (s.retrying || float64(place) <= s.tenantWaiters.capacity())
	case scheduler.ReasonBackoff:
		return stayed < maxWorkerWait && (s.retrying || place == 0) && s.seen.retryAfter <= maxBlock
	case scheduler.ReasonTenantPaused:
		return false
	default:
		return (s.retrying || place == 0) && stayed+s.seen.retryAfter <= maxExpectedWait
	}
}
