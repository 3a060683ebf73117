package fairqueue_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSuspendedTenantMakesUpTheTurnsThatItMissed(t *testing.T) {
	for name, test := range map[string]struct {
		pause func(*fixture)
		want  int64
	}{
		"suspended":              {func(f *fixture) { f.Suspend("a") }, 2000},
		"parked":                 {func(f *fixture) { f.Park("a", time.Hour) }, 1000},
		"suspended, then parked": {func(f *fixture) { f.Suspend("a"); f.Park("a", time.Hour) }, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, config{})
			f.push(100, honest("a", 100))
			f.push(100, honest("b", 100))
			test.pause(f)
			require.Zero(t, f.tokens(20)["a"])
			f.Unpark("a")
			assert.InDelta(t, test.want, f.tokens(20)["a"], 100)
			assert.InDelta(t, 1000, f.tokens(20)["a"], 100)
		})
	}
}

func TestSuspensionEndsWithTheLastJob(t *testing.T) {
	f := newFixture(t, config{})
	f.push(100, honest("b", 100))
	only := f.push(1, honest("a", 100))
	f.Suspend("a")
	f.order(20)
	require.True(t, f.Remove(only))
	f.push(100, honest("a", 100))
	assert.InDelta(t, 1000, f.tokens(20)["a"], 100)
}

func TestRequeuedJobsRegainTheirOrder(t *testing.T) {
	const jobs, taken = 10, 7
	for seed := range uint64(20) {
		f := newFixture(t, config{MaxQueued: jobs - taken})
		var tickets []ticket
		for i := range int64(jobs) {
			if tickets = append(tickets, f.push(1, honest("a", i))); i < taken {
				f.pop()
			}
		}
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(taken) {
			_, err := f.Requeue(tickets[i], honest("a", int64(i)))
			require.NoError(t, err)
		}
		for i := range int64(jobs) {
			require.Equal(t, i, f.run().Value, "seed %d", seed)
		}
	}
}

func TestPeekUserIgnoresWhoseTurnItIs(t *testing.T) {
	f := newFixture(t, config{})
	f.push(1, honest("a", 1))
	f.push(1, job{Tenant: "b", Lane: 7, Value: 2})
	next, ok := f.PeekUser("b", "", 7)
	require.True(t, ok)
	assert.EqualValues(t, 2, next.Value)
	_, ok = f.PeekUser("b", "", 0)
	assert.False(t, ok)
}
