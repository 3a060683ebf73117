package workers_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/gate"
	"github.com/llmsched/llmsched/internal/workers"
)

type tenant struct {
	name   string
	weight float64
	gate   gate.Gate
}

func (t *tenant) Name() string     { return t.name }
func (t *tenant) Weight() float64  { return t.weight }
func (t *tenant) Gate() *gate.Gate { return &t.gate }

// rig is a Pool of numbered sources, whose jobs are their tenants' names.
type rig struct {
	*workers.Pool[int, string]
	full  map[int]bool
	pulls int
}

func newRig() *rig {
	return &rig{Pool: workers.New[int, string](1, clock.NewMock(), func() {}), full: map[int]bool{}}
}

func (r *rig) add(name string, weight float64, jobsEach int, sources ...int) *tenant {
	t := &tenant{name: name, weight: weight}
	t.gate.SetBounds(1, 1)
	for _, source := range sources {
		for range jobsEach {
			r.Added(source, t, "", 1000)
		}
	}
	return t
}

func (r *rig) pull(source int, tenant, _ string, _ bool) (job, served string) {
	if r.pulls++; r.full[source] {
		r.Blocked(source, tenant, "")
		return "", ""
	}
	r.Removed(source, tenant, "")
	return tenant, tenant
}

func (r *rig) take(t *testing.T, most int) map[string]int {
	taken := map[string]int{}
	for range most {
		job, turn, err := r.Take(t.Context(), true, r.pull)
		if err != nil {
			require.ErrorIs(t, err, workers.ErrNoJob)
			break
		}
		turn.Settle(1000)
		taken[job]++
	}
	return taken
}

func TestTurnsGoByTenantWhateverTheirSources(t *testing.T) {
	r := newRig()
	r.add("spread", 1, 100, 1, 2, 3, 4, 5, 6, 7, 8)
	r.add("heavy", 3, 1000, 1)
	assert.InDelta(t, 300, r.take(t, 400)["heavy"], 2)
	assert.Equal(t, 400, r.pulls)
}

func TestFullSourceIsNotAskedAgainUntilItSaysSo(t *testing.T) {
	r := newRig()
	r.add("a", 1, 5, 1)
	r.add("b", 1, 5, 2)
	r.full[1] = true
	assert.Equal(t, map[string]int{"b": 5}, r.take(t, 10))
	assert.Equal(t, 6, r.pulls)

	r.full[1] = false
	r.Missed(1)
	assert.Equal(t, map[string]int{"a": 5}, r.take(t, 10))
}

func TestShutTenantIsPassedOverUntilItsGateOpens(t *testing.T) {
	r := newRig()
	shut := r.add("a", 1, 2, 1)
	r.add("b", 1, 2, 1)
	shut.gate.SetShut(true)
	assert.Equal(t, map[string]int{"b": 2}, r.take(t, 4))
	shut.gate.SetShut(false)
	shut.gate.Wake("a")
	assert.Equal(t, map[string]int{"a": 2}, r.take(t, 4))
}

func TestClaimedWorkerGetsItsJobThoughItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		assert.Nil(t, r.Claim())
		ctx, leave := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			worker := r.Claim()
			leave()
			synctest.Wait()
			worker <- "job"
		}()
		job, _, err := r.Take(ctx, false, r.pull)
		require.NoError(t, err)
		assert.Equal(t, "job", job)
	})
}

func TestDrainingDismissesWorkersOnceTheLastJobHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, left := newRig(), make(chan error, 3)
		r.Accept()
		for range cap(left) {
			go func() {
				_, _, err := r.Take(t.Context(), false, r.pull)
				left <- err
			}()
		}
		r.Advance(workers.Draining)
		synctest.Wait()
		assert.Empty(t, left)
		r.Ended()
		for range cap(left) {
			require.ErrorIs(t, <-left, workers.ErrDismissed)
		}
	})
}
