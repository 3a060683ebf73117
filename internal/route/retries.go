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
type retryBudget struct {
	used float64
	at   timeline.Instant
}

// earn records a success.
func (b *retryBudget) earn() { b.used = max(b.used-earnedBySuccess, 0) }

// take reports whether one more retry is allowed, and counts it if so.
func (b *retryBudget) take(now timeline.Instant) bool {
	b.used = max(b.used-float64(now.Sub(b.at))/float64(refillEvery), 0)
	b.at = now
	if b.used+1 > budgetSize {
		return false
	}
	b.used++
	return true
}
