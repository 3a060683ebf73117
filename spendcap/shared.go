package spendcap

import (
	"sync"

	"github.com/llmsched/llmsched/internal/idle"
	"github.com/llmsched/llmsched/internal/timeline"
)

// sharedAccounts are the named budgets that are kept in memory.
type sharedAccounts struct {
	periodic, lifetimes idle.Map[string, *account]
	clock               *timeline.Reader
}

// sharedPart is what a named budget has beyond a tenant's account.
type sharedPart struct {
	forgetAt timeline.Instant // 0 unless it is a lifetime's
	rows     breakdown
}

func (a *account) sharedPart() *sharedPart {
	if a.shared == nil {
		a.shared = new(sharedPart)
	}
	return a.shared
}

// keep puts off the forgetting of a lifetime account that has just been named.
func (s *sharedAccounts) keep(a *account, named LifetimeAccount) {
	if a != nil {
		part := a.sharedPart()
		part.forgetAt = max(part.forgetAt, s.clock.Now().Add(named.keep()))
	}
}

func (s *sharedAccounts) mayForget(a *account) bool {
	return a.open == 0 && a.shared != nil && a.shared.forgetAt != 0 && a.shared.forgetAt <= s.clock.Now()
}

func (b *book) sweepShared(held sync.Locker) {
	b.shared.periodic.Sweep(held, b.isIdle)
	b.shared.lifetimes.Sweep(held, b.isIdle)
}

// inMemory gives a lifetime's span the day that it counts on.
func (s Span) inMemory() Span {
	if s.Lifetime {
		s.From, s.To = allTime, allTime
	}
	return s
}
