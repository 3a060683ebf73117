package riverqueue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	busyTick = 10 * time.Millisecond
	idleTick = 100 * time.Millisecond
	// staysBusy is how long the quick tick lasts after the last event.
	staysBusy = time.Second

	expireEvery = 250 * time.Millisecond
	reviewEvery = time.Second
	planLoaders = 16
)

// releaser is the elected process's state for one term. Only run's goroutine
// touches it. All of it but the tenants' debts can be rebuilt from the database.
type releaser struct {
	db        session
	scheduler *scheduler.Scheduler
	lines     map[string]*line // by River queue

	watcher      *watcher
	term         context.Context
	checkResults chan checkResult
	prechecking  int // results that have yet to be read

	lastEvent, lastExpiry, lastReview time.Time

	loaders sync.WaitGroup
	loading bool
	weights chan map[string]float64
}

func newReleaser(db session, s *scheduler.Scheduler, w *watcher) *releaser {
	return &releaser{
		db: db, scheduler: s, watcher: w, lines: map[string]*line{},
		weights: make(chan map[string]float64, 1), checkResults: make(chan checkResult, maxPrechecks),
	}
}

// run returns when ctx ends or a statement fails.
func (r *releaser) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer r.loaders.Wait()
	defer stop()
	r.term = ctx
	if err := withTimeout(ctx, r.begin); err != nil {
		return err
	}
	for {
		if err := withTimeout(ctx, r.step); err != nil {
			return err
		}
		if time.Since(r.lastReview) >= reviewEvery {
			r.reweigh(ctx)
			if err := withTimeout(ctx, r.review); err != nil {
				return err
			}
		}
		tick := idleTick
		if time.Since(r.lastEvent) < staysBusy || r.prechecking > 0 {
			tick = busyTick
		}
		if !sleep(ctx, tick) {
			return nil
		}
	}
}

func withTimeout(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return step(ctx)
}

func (r *releaser) begin(ctx context.Context) error {
	if err := r.review(ctx); err != nil {
		return err
	}
	if err := r.db.prepare(ctx); err != nil {
		return err
	}
	backlogs, err := r.db.backlogs(ctx)
	if err != nil {
		return err
	}
	return r.apply(backlogs)
}

func (r *releaser) step(ctx context.Context) error {
	if time.Since(r.lastExpiry) >= expireEvery {
		expired, err := r.db.expire(ctx)
		if err != nil {
			return err
		}
		if expired == 0 {
			r.lastExpiry = time.Now()
		}
	}
	events, err := r.db.fold(ctx)
	if err != nil {
		return err
	}
	if err := r.apply(events); err != nil {
		return err
	}
	for _, l := range r.lines {
		if err := r.serve(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (r *releaser) serve(ctx context.Context, l *line) error {
	if err := l.read(ctx, r.db); err != nil {
		return err
	}
	if err := r.precheck(ctx, l); err != nil {
		return err
	}
	return l.serve(ctx, r.db)
}

func (r *releaser) apply(events []event) (err error) {
	for _, e := range events {
		if r.lines[e.Queue] == nil {
			if r.lines[e.Queue], err = newLine(e.Queue); err != nil {
				return err
			}
		}
		r.lines[e.Queue].apply(e)
	}
	if len(events) > 0 {
		r.lastEvent = time.Now()
	}
	return nil
}

// review lets go of what is finished, and resigns if a newer release has
// migrated the tables.
func (r *releaser) review(ctx context.Context) error {
	r.lastReview = time.Now()
	for name, l := range r.lines {
		l.chooseRechecks()
		if err := l.tidy(ctx, r.db); err != nil {
			return err
		}
		if len(l.backlogs) == 0 && l.order.Idle() {
			delete(r.lines, name)
		}
	}
	_, err := r.db.version(ctx, r.db.conn)
	return err
}

// reweigh applies the weights that were loaded since its last call and starts
// loading them again, so that a slow plan function delays no release.
func (r *releaser) reweigh(ctx context.Context) {
	select {
	case weights := <-r.weights:
		r.loading = false
		for _, l := range r.lines {
			l.reweigh(weights)
		}
	default:
	}
	if r.loading {
		return
	}
	var tenants []string
	for _, l := range r.lines {
		tenants = slices.AppendSeq(tenants, maps.Keys(l.backlogs))
	}
	r.loading = true
	r.loaders.Go(func() { r.weights <- loadWeights(ctx, r.scheduler, tenants) })
}

// loadWeights leaves out the tenants whose plan fails. Their last weight stands,
// and the scheduler reports the failure.
func loadWeights(ctx context.Context, s *scheduler.Scheduler, tenants []string) map[string]float64 {
	var mu sync.Mutex
	weights := make(map[string]float64, len(tenants))
	var group errgroup.Group
	group.SetLimit(planLoaders)
	for _, tenant := range tenants {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			if plan, err := s.Plan(ctx, tenant); err == nil {
				mu.Lock()
				defer mu.Unlock()
				weights[tenant] = plan.Weight
			}
			return nil
		})
	}
	_ = group.Wait() // no loader fails
	return weights
}
