package fairqueue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/benbjohnson/clock"
)

const (
	defaultQuantum   = 1
	defaultMaxQueued = 10_000
	defaultMaxWait   = time.Hour
	defaultDebtLapse = 10 * time.Minute

	minWeight, maxWeight = 1e-9, 1e9
)

// Config configures a Queue. The zero value works.
type Config[T any] struct {
	// Clock times deadlines and parks. Nil means the system clock.
	Clock clock.Clock
	// Quantum is how many tokens a tenant of weight 1 earns in a round. Zero
	// means 1, which is the fairest and costs no more time than any other.
	Quantum int64
	// Weight gives a tenant's share. It is asked at every Push and Pop of the
	// tenant's jobs, and by Reweigh. A nil function, or a result that is zero,
	// negative, infinite or NaN, means 1. Other results are kept between 1e-9
	// and 1e9.
	Weight func(tenant string) float64
	// MaxQueued is how many jobs one tenant may have waiting. Zero means 10,000.
	// If they name users, each user may have that many, and all together up to
	// three times as many.
	MaxQueued int
	// MaxWait is the deadline of a job that states none. Zero means an hour.
	MaxWait time.Duration
	// DebtLapse is how long a tenant with no job and no open Hold keeps a debt
	// that passing rounds have not paid off. Zero means ten minutes.
	DebtLapse time.Duration
	// OnExpire is given each job whose deadline has passed, once, from inside
	// whichever method notices. It may be nil.
	OnExpire func(Job[T])
}

func (c Config[T]) withDefaults() (Config[T], error) {
	err := errors.Join(
		notNegative("Config.Quantum", c.Quantum),
		notNegative("Config.MaxQueued", c.MaxQueued),
		notNegative("Config.MaxWait", c.MaxWait),
		notNegative("Config.DebtLapse", c.DebtLapse),
	)
	c.Quantum = cmp.Or(c.Quantum, defaultQuantum)
	c.MaxQueued = cmp.Or(c.MaxQueued, defaultMaxQueued)
	c.MaxWait = cmp.Or(c.MaxWait, defaultMaxWait)
	c.DebtLapse = cmp.Or(c.DebtLapse, defaultDebtLapse)
	return c, err
}

func notNegative[N ~int | ~int64](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("fairqueue: %s is %v; it must not be negative", field, n)
	}
	return nil
}

// earnings returns the tokens that tenant earns in a round. It calls the
// caller's function, so the lock must not be held.
func (c *Config[T]) earnings(tenant string) float64 {
	if c.Weight != nil {
		if w := c.Weight(tenant); w > 0 && w <= math.MaxFloat64 {
			return float64(c.Quantum) * min(max(w, minWeight), maxWeight)
		}
	}
	return float64(c.Quantum)
}
