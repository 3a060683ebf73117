package route

import (
	"time"

	"github.com/llmsched/llmsched/internal/timeline"
)

const (
	budgetSize      = 20
	earnedBySuccess = 0.5
	refillEvery     = 10 * time.Second
)

// retryBudget allows a burst of 20 retries. A success earns half of one back, and so
// do five seconds, so an outage gets next to no extra load. The zero value is
// full.
//
// If one tenant has had most of it, the others may go on for half as much again, so
// that its failures cannot use up their chances.
type retryBudget struct {
	used float64
	at   timeline.Instant
	// spender has had most of the budget, by a majority vote.
	spender string
	lead    int
}

// earn records a success.
func (b *retryBudget) earn() { b.used = max(b.used-earnedBySuccess, 0) }

// take reports whether one more retry is allowed, and counts it if so.
func (b *retryBudget) take(tenant string, now timeline.Instant) bool {
	b.used = max(b.used-float64(now.Sub(b.at))/float64(refillEvery), 0)
	b.at = now
	size := budgetSize
	if tenant != b.spender {
		size += b.lead / 2
	}
	if b.used+1 > float64(size) {
		return false
	}
	b.used++
	switch {
	case b.lead == 0 || tenant == b.spender:
		b.spender, b.lead = tenant, min(b.lead+1, budgetSize)
	case b.used <= budgetSize:
		b.lead--
	}
	return true
}
