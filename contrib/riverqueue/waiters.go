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
	// patience is how long a wait is worth a worker.
	patience = 2 * time.Second
	// maxStay lets a large call gather a minute's quota, and still keeps a waiting
	// job from looking stuck to River.
	maxStay = 2 * time.Minute
)

// lobby watches the jobs that hold one of this process's workers while they wait
// for the scheduler, and evicts those that would hold it for too long. Some
// must stay, or quota would go unused as it comes free.
type lobby struct {
	mu    sync.Mutex
	rooms map[string]*room // by tenant
	kept  int              // rooms that the last sweep left
}

type room struct {
	waiting []*seat // oldest first
	present int     // waiting or running

	// Both fade over patience. Their ratio is the tenant's pace while it has jobs
	// waiting, which time spent with none must not lower.
	starts, waitedSeconds float64
	updated               time.Time

	seen   obstacle
	looked time.Time
}

// seat is one job's place. The lobby's lock guards it.
type seat struct {
	lobby *lobby
	room  *room
	evict func()
	look  func() obstacle
	timer *time.Timer

	since                   time.Time
	retrying, evicted, left bool
	seen                    obstacle
}

// enter seats a waiting job. look says what the tenant is waiting for.
func (l *lobby) enter(tenant string, evict func(), look func() obstacle) *seat {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.rooms[tenant]
	if r == nil {
		l.sweepLocked()
		r = new(room)
		l.rooms[tenant] = r
	}
	s := &seat{lobby: l, room: r, evict: evict, look: look, since: time.Now()}
	s.timer = time.AfterFunc(grace, s.review)
	r.update()
	r.waiting = append(r.waiting, s)
	r.present++
	return s
}

// sweepLocked forgets the empty rooms each time that the map has doubled.
func (l *lobby) sweepLocked() {
	if len(l.rooms) < 2*l.kept {
		return
	}
	maps.DeleteFunc(l.rooms, func(_ string, r *room) bool { return r.present == 0 && time.Since(r.updated) > patience })
	// A Go map never gives memory back.
	l.rooms, l.kept = maps.Collect(maps.All(l.rooms)), len(l.rooms)
}

// update must precede every change to waiting.
func (r *room) update() {
	now := time.Now()
	kept := math.Exp(-now.Sub(r.updated).Seconds() / patience.Seconds())
	r.starts, r.waitedSeconds, r.updated = r.starts*kept, r.waitedSeconds*kept, now
	if len(r.waiting) > 0 {
		r.waitedSeconds += patience.Seconds() * (1 - kept)
	}
}

// capacity returns how many of the tenant's jobs should start within patience.
func (r *room) capacity() float64 {
	r.update()
	return patience.Seconds() * r.starts / max(r.waitedSeconds, grace.Seconds())
}

// start ends the wait, and reports false if an eviction came first.
func (s *seat) start() bool {
	s.lobby.mu.Lock()
	defer s.lobby.mu.Unlock()
	s.standLocked()
	s.room.starts++
	return !s.evicted
}

// waitAgain follows a failed run of the worker, which the scheduler may retry.
// Such a job is not evicted to thin the line: it would come back as a first
// attempt, and so get round the scheduler's bound on retries.
func (s *seat) waitAgain() {
	s.lobby.mu.Lock()
	defer s.lobby.mu.Unlock()
	s.retrying, s.since = true, time.Now()
	s.room.update()
	s.room.waiting = append(s.room.waiting, s)
	s.timer.Reset(grace)
}

// leave returns what the job was last seen waiting for. It may be called again.
func (s *seat) leave() (seen obstacle, evicted bool) {
	s.lobby.mu.Lock()
	defer s.lobby.mu.Unlock()
	if !s.left {
		s.left = true
		s.room.present--
		s.standLocked()
	}
	return s.seen, s.evicted
}

func (s *seat) standLocked() {
	s.timer.Stop()
	s.room.update()
	if i := slices.Index(s.room.waiting, s); i >= 0 {
		s.room.waiting = slices.Delete(s.room.waiting, i, i+1)
	}
}

func (s *seat) review() {
	seen := s.obstacle()
	s.lobby.mu.Lock()
	defer s.lobby.mu.Unlock()
	place := slices.Index(s.room.waiting, s)
	if place < 0 || time.Since(s.since) < grace { // this wait is over, or is a later one
		return
	}
	s.seen = seen
	if s.evicted = !s.mayStayLocked(place); s.evicted {
		s.standLocked()
		s.evict()
	} else {
		s.timer.Reset(grace)
	}
}

// obstacle shares one look between a tenant's jobs, since it can reach a store.
func (s *seat) obstacle() obstacle {
	r := s.room
	s.lobby.mu.Lock()
	seen, fresh := r.seen, time.Since(r.looked) < grace
	s.lobby.mu.Unlock()
	if fresh {
		return seen
	}
	seen = s.look()
	s.lobby.mu.Lock()
	defer s.lobby.mu.Unlock()
	r.seen, r.looked = seen, time.Now()
	return seen
}

func (s *seat) mayStayLocked(place int) bool {
	stayed := time.Since(s.since)
	switch s.seen.reason {
	case 0, scheduler.ReasonProviderQuota, scheduler.ReasonSlots, scheduler.ReasonStore:
		// The line is moving: keep as many as will soon start, and always the oldest.
		return stayed < maxStay && (s.retrying || float64(place) <= s.room.capacity())
	case scheduler.ReasonBackoff:
		return stayed < maxStay && (s.retrying || place == 0) && s.seen.retryAfter <= maxBlock
	case scheduler.ReasonTenantPaused:
		return false
	default:
		return (s.retrying || place == 0) && stayed+s.seen.retryAfter <= patience
	}
}
