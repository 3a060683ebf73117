package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/route"
	"github.com/llmsched/llmsched/internal/workers"
)

const (
	// desertedAfter is how long Close waits for a worker to come to a Queue that
	// has jobs, in wall time.
	desertedAfter = time.Second
	// flushRetry is the pause between Close's tries at a store that has failed.
	flushRetry = 100 * time.Millisecond
	// chargePoll is how often Close looks whether the store has answered the last charges.
	chargePoll = 5 * time.Millisecond
)

// closing is what Close needs to find and to wait for.
type closing struct {
	phase    atomic.Uint32                 // a workers.Phase
	progress atomic.Pointer[chan struct{}] // closed when a call or a task next ends

	mu    sync.Mutex
	pools map[*workerPool]bool // of the queues in use; an unused Queue is not kept alive
}

// Close refuses new calls, and waits until every accepted call has ended and its charge
// is stored. Workers go on until their queues are empty, and then get ErrClosed. A
// store that is down is tried again for as long as ctx lasts.
//
// When ctx ends, every job that is still waiting is dropped, and its blocked caller or
// its Queue's OnDrop gets ErrClosed. The same happens to the jobs of a Queue that has
// had no worker for a second. To drop all waiting jobs at once, pass a context that has
// already ended. Close may return up to Stores.Timeout after ctx ends.
//
// Open permits stay valid, and their Done still counts. Close waits for hooks too, so a
// hook must call it on another goroutine.
//
// The error says what was left unfinished: calls that are still running, the number and
// the sum of the charges that were not stored, and jobs that were dropped because ctx
// ended or from a Queue with no OnDrop. Close may be called more than once.
func (s *Scheduler) Close(ctx context.Context) error {
	s.tenants.Close()
	s.enterPhase(workers.Draining)
	s.timer.Drain()
	unheard := s.drain(ctx)

	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(s.cfg.Stores.Timeout, cancel) })()

	s.timer.Drain()
	waiting, _ := s.tenants.Waiting()
	unfinished := max(s.tenants.Calls()-waiting, s.tasks.Pending())
	s.enterPhase(workers.Closed)
	givenBack := s.withdraw(byClose, waitingJobs(func(*job) bool { return true }, s.tenants.Backlogged()...)...)
	s.noteProgress()

	s.endLife()
	s.tenants.StopLoading()
	s.loops.Wait()
	errs := []error{s.lastFlush(ctx, grace)}
	for _, j := range givenBack {
		s.await(grace.Done(), nil, j.isOver) // it may be in the middle of a step
	}
	if unfinished > 0 || waiting > 0 {
		errs = append(errs, fmt.Errorf("scheduler: closed with %d jobs given back and %d calls unfinished: %w",
			waiting, unfinished, cmp.Or(ctx.Err(), ErrClosed)))
	} else if unheard > 0 {
		errs = append(errs, fmt.Errorf("scheduler: %d jobs had no worker, and their queue no OnDrop: %w", unheard, ErrClosed))
	}
	return errors.Join(errs...)
}

// lastFlush writes under grace, so that a Close that cannot wait still stores a few charges.
func (s *Scheduler) lastFlush(ctx, grace context.Context) error {
	for {
		err := s.tenants.Flush(grace)
		if s.awaitCharges(grace) || err == nil && s.tenants.Ledger.Backlog() > 0 {
			err = s.tenants.Flush(grace) // one of them may have failed since the first began
		}
		if err == nil || ctx.Err() != nil || s.tenants.Ledger.Backlog() == 0 {
			return err
		}
		select {
		case <-time.After(flushRetry):
		case <-ctx.Done():
		}
	}
}

// awaitCharges waits for the charges that are on their way to the store, and reports
// whether there were any.
func (s *Scheduler) awaitCharges(grace context.Context) (waited bool) {
	for s.tenants.Charging() && grace.Err() == nil {
		waited = true
		select {
		case <-time.After(chargePoll):
		case <-grace.Done():
		}
	}
	return waited
}

func (s *Scheduler) phase() workers.Phase { return workers.Phase(s.closing.phase.Load()) }

// isClosed reports whether only the permits that are out may go on.
func (s *Scheduler) isClosed() bool { return s.phase() == workers.Closed }

func (s *Scheduler) isIdle() bool { return s.tenants.Calls() == 0 && s.tasks.Pending() == 0 }

func (s *Scheduler) enterPhase(next workers.Phase) {
	s.closing.mu.Lock()
	defer s.closing.mu.Unlock()
	s.closing.phase.Store(uint32(max(s.phase(), next)))
	for pool := range s.closing.pools {
		pool.Advance(next)
	}
}

// noteProgress follows the end of a call or a task.
func (s *Scheduler) noteProgress() {
	if s.phase() == workers.Open {
		return
	}
	if s.isClosed() && s.tenants.Calls() == 0 {
		s.timer.Stop()
	}
	if progress := s.closing.progress.Swap(nil); progress != nil {
		close(*progress)
	}
}

// await reports whether the condition came to hold before either channel was ready.
func (s *Scheduler) await(done <-chan struct{}, tick <-chan time.Time, condition func() bool) bool {
	for !condition() {
		s.closing.progress.CompareAndSwap(nil, new(make(chan struct{})))
		progress := s.closing.progress.Load()
		if progress == nil || condition() {
			continue
		}
		select {
		case <-*progress:
		case <-done:
			return false
		case <-tick:
			return false
		}
	}
	return true
}

// drain waits for the accepted calls. It returns how many jobs it dropped from queues that
// have no OnDrop.
func (s *Scheduler) drain(ctx context.Context) (unheard int) {
	ticker := time.NewTicker(desertedAfter)
	defer ticker.Stop()
	for !s.await(ctx.Done(), ticker.C, s.isIdle) && ctx.Err() == nil {
		for _, j := range s.withdraw(byClose, s.desertedJobs()...) {
			if !j.owner.(interface{ isHeard() bool }).isHeard() {
				unheard++
			}
		}
	}
	return unheard
}

// desertedJobs returns the jobs of the queues that no worker is going to come to.
func (s *Scheduler) desertedJobs() []*job {
	running := make(map[route.Workers]int)
	for _, pool := range s.pools() {
		if jobs := pool.Deserted(); jobs > 0 {
			running[pool] = jobs
		}
	}
	if len(running) == 0 {
		return nil
	}
	jobs := waitingJobs(func(j *job) bool { return running[j.Workers()] > 0 }, s.tenants.Backlogged()...)
	for _, j := range jobs {
		running[j.Workers()]--
	}
	// A worker that is busy with a job will be back.
	return slices.DeleteFunc(jobs, func(j *job) bool { return running[j.Workers()] > 0 })
}

// track keeps a Queue's pool in reach until sweepPools finds it out of use.
func (s *Scheduler) track(pool *workerPool) {
	s.sweeper.noteActivity(s.timer.Now())
	s.closing.mu.Lock()
	defer s.closing.mu.Unlock()
	if s.closing.pools == nil {
		s.closing.pools = make(map[*workerPool]bool)
	}
	s.closing.pools[pool] = true
	pool.Advance(s.phase())
}

func (s *Scheduler) pools() []*workerPool {
	s.closing.mu.Lock()
	defer s.closing.mu.Unlock()
	return slices.Collect(maps.Keys(s.closing.pools))
}

func (s *Scheduler) sweepPools() {
	for _, pool := range s.pools() {
		pool.Sweep()
		s.closing.mu.Lock()
		if pool.Retire() {
			delete(s.closing.pools, pool)
		}
		s.closing.mu.Unlock()
	}
}
