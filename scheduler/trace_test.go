package scheduler_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func TestEventsOfOneCallShareItsIDAndTheLastSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []string
		s, err := scheduler.New(scheduler.Config{OnEvent: func(_ context.Context, e scheduler.Event) {
			seen = append(seen, fmt.Sprint(e.CallID, " ", e.Kind, " ", e.Last))
		}})
		require.NoError(t, err)
		call := scheduler.Call{Tenant: "a", Model: "m"}
		require.NoError(t, s.Do(t.Context(), call, func(_ context.Context, p *scheduler.Permit) error {
			if p.Attempt() == 1 {
				return &scheduler.Failure{Status: http.StatusInternalServerError}
			}
			return nil
		}))
		p, err := s.Acquire(t.Context(), call)
		require.NoError(t, err)
		p.Cancel()
		require.NoError(t, s.PauseTenant("a"))
		require.NoError(t, s.Close(t.Context()))
		_, err = s.Acquire(t.Context(), call)
		require.ErrorIs(t, err, scheduler.ErrClosed)
		assert.Equal(t, []string{
			"1 started false", "1 finished false", "1 retrying false", "1 started false", "1 finished true",
			"2 started false", "2 cancelled true", "0 tenant_paused false", "3 refused true",
		}, seen)
	})
}

type brokenTracer struct{ scheduler.Tracer }

func (brokenTracer) StartCall(context.Context, scheduler.Event, scheduler.Origin) scheduler.CallTrace {
	return struct{ scheduler.CallTrace }{} // its methods panic
}

func TestTracerThatPanicsFailsNoCall(t *testing.T) {
	s, err := scheduler.New(scheduler.Config{Tracer: brokenTracer{}})
	require.NoError(t, err)
	q := scheduler.NewQueue[int](s)
	require.NoError(t, q.Enqueue(t.Context(), scheduler.Call{Tenant: "a"}, 1))
	_, p, err := q.Next(t.Context())
	require.NoError(t, err)
	require.NoError(t, p.Context().Err())
	require.NoError(t, p.Done(nil))
	require.NoError(t, s.Close(t.Context()))
}

func TestCheckSaysWhatBlocksATenantAndLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusals := 0
		s, err := scheduler.New(scheduler.Config{
			Prices: spendcap.Prices{"m": {Input: spendcap.Dollar}},
			Plan: func(context.Context, string) (scheduler.Plan, error) {
				return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}}, nil
			},
			OnEvent: func(_ context.Context, e scheduler.Event) {
				if e.Kind == scheduler.EventRefused {
					refusals++
				}
			},
		})
		require.NoError(t, err)
		ctx, call := t.Context(), scheduler.Call{Tenant: "a", Model: "m", Input: 600_000, NoOutput: true}
		require.NoError(t, s.Check(ctx, call))
		require.NoError(t, s.Do(ctx, call, func(context.Context, *scheduler.Permit) error { return nil }))
		require.ErrorIs(t, s.Check(ctx, call), scheduler.ErrBudgetExceeded)

		call.Input = 1
		require.NoError(t, s.PauseTenant("a"))
		require.ErrorIs(t, s.Check(ctx, call), scheduler.ErrTenantPaused)
		s.ResumeTenant("a")
		for i := 0; s.Check(ctx, call) == nil && i < 100; i++ {
			_ = s.Do(ctx, call, func(context.Context, *scheduler.Permit) error {
				return &scheduler.Failure{Status: http.StatusBadRequest}
			})
		}
		require.ErrorIs(t, s.Check(ctx, call), scheduler.ErrTenantBreaker)
		time.Sleep(time.Hour)
		require.NoError(t, s.Check(ctx, call))
		require.ErrorIs(t, s.Check(ctx, scheduler.Call{}), scheduler.ErrInvalidCall)
		assert.Zero(t, refusals)
		require.NoError(t, s.Close(ctx))
	})
}

func TestPermitThatEndsAfterItsTimeoutIsNotLastAgain(t *testing.T) {
	for late, end := range map[string]func(*scheduler.Permit){
		"finished":  func(p *scheduler.Permit) { _ = p.Done(nil) },
		"cancelled": (*scheduler.Permit).Cancel,
	} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var seen []string
			s, err := scheduler.New(scheduler.Config{OnEvent: func(_ context.Context, e scheduler.Event) {
				mu.Lock()
				defer mu.Unlock()
				if e.CallID != 0 {
					seen = append(seen, fmt.Sprint(e.Kind, " ", e.Last))
				}
			}})
			require.NoError(t, err)
			p, err := s.Acquire(t.Context(), scheduler.Call{Tenant: "a", Model: "m"})
			require.NoError(t, err)
			time.Sleep(time.Hour)
			end(p)
			require.NoError(t, s.Close(t.Context()))
			assert.Equal(t, []string{"started false", "timed_out true", late + " false"}, seen)
		})
	}
}
