package riverqueue_test

import (
	"context"
	"sync"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/scheduler"
)

func TestJobsKeepToTheirMemberUntilItRunsDry(t *testing.T) {
	t.Parallel()
	pool := scheduler.Route{Members: []scheduler.Member{{Route: "a"}, {Route: "b"}, {Route: "c"}}}
	r := newRig(t, rigConfig{scheduler: scheduler.Config{Routes: map[string]scheduler.Route{"model": pool}}})
	var mu sync.Mutex
	var routes []string
	r.work = func(ctx context.Context, _ *river.Job[task]) error {
		mu.Lock()
		defer mu.Unlock()
		route := r.scheduler.PermitFrom(ctx).Route()
		if routes = append(routes, route); len(routes) > 3 && route == routes[0] {
			return &scheduler.Failure{Status: 402}
		}
		return nil
	}
	r.start()
	for range 6 {
		r.awaitState(r.insert(task{Tenant: "x", Tokens: 1, Affinity: "one conversation"}, nil), rivertype.JobStateCompleted)
	}
	mu.Lock()
	defer mu.Unlock()
	first, second := routes[0], routes[len(routes)-1]
	assert.Equal(t, []string{first, first, first, first, second, second, second}, routes)
}
