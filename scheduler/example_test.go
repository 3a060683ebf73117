package scheduler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// reply and complete stand for your own model client.
type reply struct {
	status int
	header http.Header
	usage  spendcap.Usage
}

func complete(context.Context, string) (reply, error) {
	return reply{status: http.StatusOK, usage: spendcap.Usage{Input: 450, Output: 280}}, nil
}

func ExampleScheduler_Do() {
	ctx := context.Background()
	s, err := scheduler.New(scheduler.Config{
		Clock:  clock.NewMock(),
		Prices: spendcap.Prices{"large": {Input: 6 * spendcap.Dollar, Output: 60 * spendcap.Dollar}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(ctx)

	call := scheduler.Call{Tenant: "acme", Model: "large", Input: 500, MaxOutput: 1000}
	err = s.Do(ctx, call, func(ctx context.Context, p *scheduler.Permit) error {
		r, err := complete(ctx, p.Model())
		if err != nil {
			return err
		}
		p.Observe(r.status, r.header)
		if r.status != http.StatusOK {
			return &scheduler.Failure{Status: r.status}
		}
		p.Report(r.usage)
		return nil
	})

	spent, _ := s.Spent(ctx, "acme")
	fmt.Println(spent, err)
	// Output: 0.0195 <nil>
}

func ExampleScheduler_Acquire() {
	ctx := context.Background()
	mock := clock.NewMock()
	s, err := scheduler.New(scheduler.Config{
		Clock: mock,
		Plan: func(context.Context, string) (scheduler.Plan, error) {
			return scheduler.Plan{Limits: admission.Limits{RequestsPerMinute: 1}}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(ctx)

	try := func() {
		p, err := s.Acquire(ctx, scheduler.Call{Tenant: "acme", Model: "small", Input: 100})
		if refusal, ok := errors.AsType[*scheduler.Refusal](err); ok {
			fmt.Println(refusal.Reason, "for", refusal.RetryAfter)
			return
		}
		fmt.Println("ran:", p.Done(nil))
	}
	try()
	mock.Add(45 * time.Second)
	try()
	mock.Add(15 * time.Second)
	try()
	// Output:
	// ran: <nil>
	// rate_limited for 15s
	// ran: <nil>
}

func ExampleQueue() {
	ctx := context.Background()
	s, err := scheduler.New(scheduler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	q := scheduler.NewQueue(s, scheduler.OnDrop(func(document string, err error) {
		log.Printf("%s was not processed: %v", document, err)
	}))
	for _, job := range []struct{ tenant, document string }{
		{"big", "import 1"}, {"big", "import 2"}, {"big", "import 3"}, {"small", "invoice"},
	} {
		if err := q.Enqueue(ctx, scheduler.Call{Tenant: job.tenant, Model: "small", Input: 800}, job.document); err != nil {
			log.Print(err)
		}
	}

	go func() { // one goroutine for each worker
		err := q.Work(ctx, func(_ context.Context, document string, _ *scheduler.Permit) error {
			fmt.Println(document) // call the model here, as under Do
			return nil
		})
		if !errors.Is(err, scheduler.ErrClosed) {
			log.Print(err)
		}
	}()
	fmt.Println(s.Close(ctx))
	// Output:
	// import 1
	// invoice
	// import 2
	// import 3
	// <nil>
}

func ExampleCall_fallbacks() {
	ctx := context.Background()
	s, err := scheduler.New(scheduler.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(ctx)

	call := scheduler.Call{
		Tenant: "acme", Model: "large", Input: 500,
		Fallbacks: []scheduler.Target{{Route: "second-key"}, {Model: "small"}},
	}
	err = s.Do(ctx, call, func(_ context.Context, p *scheduler.Permit) error {
		fmt.Println(p.Model(), "on route", p.Route())
		if p.Route() == "large" {
			return &scheduler.Failure{Status: 429, Code: "insufficient_quota"}
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// large on route large
	// large on route second-key
	// <nil>
}

func ExampleConfig_plan() {
	ctx := context.Background()
	s, err := scheduler.New(scheduler.Config{
		Prices: spendcap.Prices{"large": {Input: 6 * spendcap.Dollar, Output: 60 * spendcap.Dollar}},
		Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) {
			if tenant == "acme" { // look it up in your own database
				return scheduler.Plan{Weight: 3}, nil
			}
			return scheduler.Plan{
				Limits:  admission.Limits{RequestsPerMinute: 60},
				Budgets: []spendcap.Budget{{Cap: 5 * spendcap.Dollar}},
			}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(ctx)

	for _, tenant := range []string{"acme", "trial"} {
		call := scheduler.Call{Tenant: tenant, Model: "large", Input: 1_000_000}
		err := s.Do(ctx, call, func(context.Context, *scheduler.Permit) error { return nil })
		fmt.Println(tenant, "is over its cap:", errors.Is(err, scheduler.ErrBudgetExceeded))
	}
	// Output:
	// acme is over its cap: false
	// trial is over its cap: true
}

func ExamplePlan_UnmarshalJSON() {
	var plan scheduler.Plan
	err := json.Unmarshal([]byte(`{
		"weight": 3,
		"limits": {"requests_per_minute": 600, "in_flight": 20},
		"budgets": [{"cap": "50.00"}, {"cap": "900", "period": "month", "alert_at": [0.5, 0.9]}],
		"timeout": "2m"
	}`), &plan)
	fmt.Println(plan.Budgets[1].Cap, plan.Timeout, err)
	// Output: 900.00 2m0s <nil>
}
