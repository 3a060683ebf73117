package limiters

import (
	"context"
	"math"
	"math/rand/v2"
	"time"
)

// Random is a seeded source for one goroutine. If goroutines shared one, the order
// in which they ran would decide who drew what, and a seed would not repeat a run.
type Random struct{ source *rand.Rand }

// NewRandom returns one of the streams of a seed.
func NewRandom(seed, stream uint64) *Random {
	return &Random{rand.New(rand.NewPCG(seed, stream))}
}

// Fork returns a source for another goroutine.
func (r *Random) Fork() *Random { return NewRandom(r.source.Uint64(), r.source.Uint64()) }

type randomKey struct{}

// RandomOf returns the source of the call that a request belongs to. A simulated
// provider draws the call's delays from it.
func RandomOf(ctx context.Context) *Random { return ctx.Value(randomKey{}).(*Random) }

// Float returns a number from 0 up to 1.
func (r *Random) Float() float64 { return r.source.Float64() }

// Int returns a number from low to high.
func (r *Random) Int(low, high int) int { return low + int(r.Float()*float64(high-low+1)) }

// Duration returns a time from low up to high.
func (r *Random) Duration(low, high time.Duration) time.Duration {
	return low + time.Duration(r.Float()*float64(high-low))
}

// arrivals starts calls at random times until the context ends.
func (r *Random) arrivals(ctx context.Context, perSecond float64, start func()) {
	for Sleep(ctx, time.Duration(-math.Log(1-r.Float())/perSecond*float64(time.Second))) {
		start()
	}
}

// Sleep waits for d, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// stagger lets the goroutine that was just started run until it blocks. In virtual
// time that fixes the order in which callers reach the scheduler.
func stagger() { time.Sleep(time.Nanosecond) }
