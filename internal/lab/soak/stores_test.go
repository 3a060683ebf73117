package soak

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/spendcap"
)

var errConnection = errors.New("connection reset")

// stores keeps budgets, and the limit on calls in flight, at the far end of a
// bad connection. It has no leases for the latter, so a claim that leaks stays.
type stores struct {
	w       *world
	frozen  atomic.Bool
	notices chan string // of reloads
	money   atomic.Pointer[spendcap.MemoryStore]

	mu       sync.Mutex
	claims   map[string]bool // false once ended
	inFlight map[string]int64
}

func newStores(w *world) *stores {
	s := &stores{w: w, notices: make(chan string, 1)}
	s.empty()
	return s
}

// empty drops what a real store would keep outside the process.
func (s *stores) empty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.money.Store(spendcap.NewMemoryStore(nil))
	s.claims, s.inFlight = map[string]bool{}, map[string]int64{}
}

func (s *stores) freezeOrThaw(random *rand.Rand) {
	pause(random, 15*time.Second)
	s.frozen.Store(true)
	pause(random, 2*time.Second)
	s.frozen.Store(false)
}

// trip carries out step, unless the request is lost. The reply may be lost too.
func trip[R any](ctx context.Context, s *stores, step func() (R, error)) (lost R, err error) {
	if s.w.oneIn(10) {
		s.w.callBack()
	}
	if err := s.travel(ctx); err != nil {
		return lost, err
	}
	reply, err := step()
	if err := s.travel(ctx); err != nil {
		return lost, err
	}
	return reply, err
}

func (s *stores) travel(ctx context.Context) error {
	switch {
	case s.frozen.Load():
		<-ctx.Done()
	case s.w.oneIn(100):
		return errConnection
	case s.w.oneIn(3):
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}

func (s *stores) Supports(f spendcap.Feature) bool { return s.money.Load().Supports(f) }

func (s *stores) Reserve(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return trip(ctx, s, func() (spendcap.Reply, error) { return s.money.Load().Reserve(ctx, e) })
}

func (s *stores) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return trip(ctx, s, func() (spendcap.Reply, error) { return s.money.Load().Settle(ctx, e) })
}

func (s *stores) Cancel(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	return trip(ctx, s, func() (spendcap.Reply, error) { return s.money.Load().Cancel(ctx, e) })
}

func (s *stores) Standings(ctx context.Context, q spendcap.StandingQuery) ([]spendcap.Standing, error) {
	return trip(ctx, s, func() ([]spendcap.Standing, error) { return s.money.Load().Standings(ctx, q) })
}

func (s *stores) CountRefusals(ctx context.Context, batch spendcap.RefusalBatch) error {
	_, err := trip(ctx, s, func() (struct{}, error) { return struct{}{}, s.money.Load().CountRefusals(ctx, batch) })
	return err
}

func (s *stores) Totals(ctx context.Context, q spendcap.Query) ([]spendcap.Total, error) {
	return s.money.Load().Totals(ctx, q)
}

func (s *stores) Records(ctx context.Context, q spendcap.Query) iter.Seq2[spendcap.Record, error] {
	return s.money.Load().Records(ctx, q)
}

func (s *stores) Take(ctx context.Context, claim admission.Claim) (admission.Verdict, error) {
	return trip(ctx, s, func() (verdict admission.Verdict, _ error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, known := s.claims[claim.ID]
		switch limit := claim.Limits.InFlight; {
		case known:
		case limit > 0 && s.inFlight[claim.Tenant] >= limit:
			verdict.Ceiling = admission.InFlight
		default:
			s.claims[claim.ID] = true
			s.inFlight[claim.Tenant]++
		}
		return verdict, nil
	})
}

func (s *stores) Preview(ctx context.Context, claim admission.Claim) (admission.Verdict, error) {
	return trip(ctx, s, func() (verdict admission.Verdict, _ error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if limit := claim.Limits.InFlight; limit > 0 && s.inFlight[claim.Tenant] >= limit {
			verdict.Ceiling = admission.InFlight
		}
		return verdict, nil
	})
}

// Publish passes a notice back as if another replica had sent it, unless one is still unread.
func (s *stores) Publish(ctx context.Context, notice string) error {
	select {
	case s.notices <- "other" + notice:
	default:
	}
	return s.travel(ctx)
}

func (s *stores) Watch(ctx context.Context, heard func(string)) error {
	for notice := ""; ; {
		heard(notice)
		select {
		case notice = <-s.notices:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *stores) Release(ctx context.Context, release admission.Release) error {
	_, err := trip(ctx, s, func() (struct{}, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.claims[release.ID] {
			s.inFlight[release.Tenant]--
		}
		s.claims[release.ID] = false
		return struct{}{}, nil
	})
	return err
}

func (s *stores) openClaims() (n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claims := range s.inFlight {
		n += claims
	}
	return n
}
