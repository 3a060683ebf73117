package scheduler

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/rescue"
	"github.com/llmsched/llmsched/internal/timeline"
	"github.com/llmsched/llmsched/internal/timer"
)

const (
	sweepEvery = 10 * time.Minute
	flushEvery = time.Second
	day        = 24 * time.Hour
)

// sweeper forgets what has gone idle, for when no new tenants come to push it
// out. It comes less and less often to an unused scheduler, and stops once there
// is nothing left to forget.
type sweeper struct {
	s        *Scheduler
	lastCall atomic.Int64 // an Instant, to within a second

	mu    sync.Mutex
	alarm timer.Alarm
	next  timeline.Instant // 0 while the alarm is not set
	quiet chan struct{}    // closed at the end of the last sweep of an unused scheduler
}

func (w *sweeper) noteActivity(now timeline.Instant) {
	if last := w.lastCall.Load(); last != 0 && now.Sub(timeline.Instant(last)) < time.Second {
		return
	}
	w.lastCall.Store(int64(now) + 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if at := now.Add(sweepEvery); w.next == 0 || at < w.next {
		w.next = at
		w.s.timer.Set(&w.alarm, at, w)
	}
}

// Ring implements timer.Handler.
func (w *sweeper) Ring(now timeline.Instant) {
	s, done := w.s, make(chan struct{})
	if s.tenants.Calls() > 0 {
		w.lastCall.Store(int64(now))
	}
	w.mu.Lock()
	quiet := now.Sub(timeline.Instant(w.lastCall.Load() - 1))
	if w.next = 0; quiet-3*day < max(s.cfg.Retention, 62*day) {
		w.next = now.Add(min(max(quiet, sweepEvery), day))
		s.timer.Set(&w.alarm, w.next, w)
	}
	if quiet >= sweepEvery {
		w.quiet = done
	}
	w.mu.Unlock()

	sweep := func() {
		defer close(done)
		s.tenants.Sweep(now)
		s.routes.Sweep(now)
		s.sweepPools()
	}
	if s.tasks.Inline() {
		sweep()
	} else {
		go sweep()
	}
}

// awaitQuietSweep lets a test that has moved its clock see what was forgotten. A
// busy scheduler's sweep is not waited for.
func (w *sweeper) awaitQuietSweep() {
	w.mu.Lock()
	done := w.quiet
	w.mu.Unlock()
	if done != nil {
		<-done
	}
}

// startStoreLoops starts the only goroutines that last as long as the scheduler.
// They run on wall time, as the stores do.
func (s *Scheduler) startStoreLoops() {
	if s.tenants.HasStore() {
		// A failure is reported through the hook, and the work stays pending.
		s.loops.Go(func() { s.repeat(func() { _ = s.tenants.Flush(s.life) }) })
	}
	if pauses := s.cfg.Stores.Pauses; pauses != nil {
		s.keepWatching(func() error { return pauses.Watch(s.life, s.adoptPause) })
	}
	if reloads := s.cfg.Stores.Reloads; reloads != nil {
		s.replica = rand.Text()
		s.keepWatching(func() error { return reloads.Watch(s.life, s.adoptReload) })
	}
}

func (s *Scheduler) keepWatching(watch func() error) {
	s.loops.Go(func() {
		s.repeat(func() {
			if err := rescue.Call(watch); err != nil && s.life.Err() == nil {
				s.onStoreError(s.life, err)
			}
		})
	})
}

// repeat runs work now, and again after each pause, until the scheduler is closed.
func (s *Scheduler) repeat(work func()) {
	for s.life.Err() == nil {
		work()
		select {
		case <-time.After(flushEvery):
		case <-s.life.Done():
		}
	}
}

// sharePause tells the other replicas of a pause that this one has found.
func (s *Scheduler) sharePause(route string, d time.Duration) {
	if s.cfg.Stores.Pauses == nil || s.isClosed() {
		return
	}
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(s.life, s.cfg.Stores.Timeout)
		defer cancel()
		if err := rescue.Call(func() error { return s.cfg.Stores.Pauses.Pause(ctx, route, d) }); err != nil {
			s.emit(ctx, Event{Kind: EventStoreFailed, Route: route, Err: err})
		}
	})
}

// adoptPause applies a pause that any replica has found.
func (s *Scheduler) adoptPause(name string, d time.Duration) {
	if len(name) > maxNameBytes {
		return
	}
	now := s.timer.CatchUp()
	// No tenant of this replica answers for a route that it has not used.
	if r, err := s.routes.Find("", name, name, now); err == nil {
		s.sweeper.noteActivity(now)
		news := r.Pause(d, now)
		r.Serve(now)
		s.emitNews(context.Background(), news)
	}
}
