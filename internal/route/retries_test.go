package route

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/timeline"
)

func TestBudgetIsEarnedBackBySuccessesAndTime(t *testing.T) {
	var budget retryBudget
	spend := func(now time.Duration) (retries int) {
		for budget.take("a", timeline.Instant(now)) {
			retries++
		}
		return retries
	}
	assert.Equal(t, 20, spend(0))
	for range 6 {
		budget.earn()
	}
	assert.Equal(t, 3, spend(0))
	assert.Equal(t, 6, spend(time.Minute))
	assert.Equal(t, 20, spend(time.Hour))
}
