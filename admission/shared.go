package admission

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/rescue"
)

const (
	defaultStoreTimeout = time.Second
	// maxBacklog bounds the releases kept for a Store that is down. The slot of
	// one that is dropped comes back when its lease ends.
	maxBacklog = 100_000
	// catchUp is how many missed releases a call delivers on its way.
	catchUp = 4
)

// shared is the Limiter's side of a Store: timeouts, policy and backlog.
type shared struct {
	store     Store
	previewer Previewer // nil if the Store is none
	timeout   time.Duration
	failOpen  bool
	onError   func(context.Context, error)
	replica   string
	serial    atomic.Uint64

	mu      sync.Mutex
	backlog []Release
}

func newShared(cfg Config) *shared {
	previewer, _ := cfg.Store.(Previewer)
	return &shared{
		previewer: previewer,
		store:     guardedStore{cfg.Store},
		timeout:   cmp.Or(cfg.StoreTimeout, defaultStoreTimeout),
		failOpen:  cfg.FailOpen,
		onError:   cfg.OnStoreError,
		replica:   rand.Text()[:16] + "-",
	}
}

func (s *shared) id(serial uint64) string { return s.replica + strconv.FormatUint(serial, 36) }

func (l *Limiter) admitShared(ctx context.Context, ref *idle.Ref[Limiter], call *Call) (Hold, error) {
	if err := ctx.Err(); err != nil {
		return Hold{}, err
	}
	s := l.shared
	serial := s.serial.Add(1)
	claim := Claim{ID: s.id(serial), Call: *call}
	verdict, err := s.take(ctx, claim)

	var hold Hold
	doubtful := err != nil
	switch {
	case err == nil && verdict.Ceiling != 0:
		return Hold{}, call.refuse(verdict)
	case err == nil:
		hold, err = l.admitLocal(ref, call, true)
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		hold, err = l.admitInOutage(ref, call, s.report(ctx, err))
	}
	if err != nil {
		// The Store may have granted the claim without our hearing of it.
		s.postpone(ctx, Release{ID: claim.ID, Tenant: call.Tenant, Ending: Cancelled, Doubtful: true})
		return Hold{}, err
	}
	hold.serial, hold.doubtful = serial, doubtful
	return hold, nil
}

func (l *Limiter) admitInOutage(ref *idle.Ref[Limiter], call *Call, cause error) (Hold, error) {
	if l.shared.failOpen || call.Limits.none() {
		return l.admitLocal(ref, call, false)
	}
	return Hold{}, &Refusal{Tenant: call.Tenant, RetryAfter: storeHint, cause: cause}
}

func (s *shared) take(ctx context.Context, claim Claim) (Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	verdict, err := s.store.Take(ctx, claim)
	if err == nil && verdict.Ceiling == InFlight {
		s.catchUp(ctx) // The slots in the way may be those of calls that have ended.
	}
	return verdict, err
}

func (s *shared) preview(ctx context.Context, claim Claim) (verdict Verdict, _ error) {
	bounded, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := rescue.Call(func() (err error) {
		verdict, err = s.previewer.Preview(bounded, claim)
		return err
	})
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("admission: %w", s.report(ctx, err))
	}
	return verdict, err
}

func (s *shared) release(ctx context.Context, r Release) error {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
	defer cancel()
	if err := s.store.Release(bounded, r); err != nil {
		s.postpone(ctx, r)
		return fmt.Errorf("admission: %w", s.report(ctx, err))
	}
	s.catchUp(bounded)
	return nil
}

// catchUp lets a Limiter recover even if nobody calls Flush.
func (s *shared) catchUp(ctx context.Context) {
	for range catchUp {
		if more, err := s.deliverOldest(ctx); !more || err != nil {
			return
		}
	}
}

func (s *shared) deliverOldest(ctx context.Context) (found bool, err error) {
	s.mu.Lock()
	if len(s.backlog) == 0 {
		s.backlog = nil
		s.mu.Unlock()
		return false, nil
	}
	r := s.backlog[0]
	s.backlog = s.backlog[1:]
	s.mu.Unlock()

	if err = s.store.Release(ctx, r); err != nil {
		s.mu.Lock()
		s.backlog = append(s.backlog, r)
		s.mu.Unlock()
	}
	return true, err
}

func (s *shared) postpone(ctx context.Context, r Release) {
	s.mu.Lock()
	full := len(s.backlog) >= maxBacklog
	if !full {
		s.backlog = append(s.backlog, r)
	}
	s.mu.Unlock()
	if full {
		_ = s.report(ctx, fmt.Errorf("%d releases are waiting, so one of tenant %q is left to its lease", maxBacklog, r.Tenant))
	}
}

// report tells the hook of a failure, and returns it as an ErrStore.
func (s *shared) report(ctx context.Context, cause error) error {
	err := fmt.Errorf("%w: %w", ErrStore, cause)
	if s.onError != nil {
		s.onError(ctx, err)
	}
	return err
}

// Pending reports whether [Limiter.Flush] has work to do.
func (l *Limiter) Pending() bool {
	s := l.shared
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.backlog) > 0
}

// Flush sends the Store the releases that it missed while it was failing, so that their
// slots are freed before their leases end. It stops at the first failure. Later calls
// each send a few too, so Flush matters most before the process exits.
func (l *Limiter) Flush(ctx context.Context) error {
	for l.Pending() {
		bounded, cancel := context.WithTimeout(ctx, l.shared.timeout)
		_, err := l.shared.deliverOldest(bounded)
		cancel()
		if err != nil {
			return fmt.Errorf("admission: %w", l.shared.report(ctx, err))
		}
	}
	return nil
}
