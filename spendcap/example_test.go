package spendcap_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/llmsched/llmsched/spendcap"
)

func Example() {
	ctx := context.Background()
	ledger, err := spendcap.New(spendcap.Config{
		Prices: spendcap.Prices{"large": {Input: 6 * spendcap.Dollar, Output: 60 * spendcap.Dollar}},
	})
	if err != nil {
		log.Fatal(err)
	}
	hold, err := ledger.Admit(ctx, spendcap.Call{
		Tenant:   "acme",
		Model:    "large",
		Estimate: spendcap.Usage{Input: 500, Output: 1000},
		Budgets:  []spendcap.Budget{{Cap: 50 * spendcap.Dollar}},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Call the model here. If the call is never sent, use hold.Cancel.
	cost, err := hold.Settle(ctx, spendcap.Result{Usage: spendcap.Usage{Input: 450, Output: 280}})
	fmt.Println(cost, err)
	// Output: 0.0195 <nil>
}

func ExampleBudget() {
	ctx := context.Background()
	now := clock.NewMock()
	now.Set(time.Date(2026, time.March, 31, 18, 0, 0, 0, time.UTC))
	ledger, _ := spendcap.New(spendcap.Config{
		Clock:  now,
		Prices: spendcap.Prices{"large": {Input: 10 * spendcap.Dollar}},
		OnAlert: func(_ context.Context, a spendcap.Alert) {
			fmt.Printf("%s is above %g%% of %v\n", a.Budget.Shared, 100*a.Threshold, a.Budget.Cap)
		},
	})
	budgets := []spendcap.Budget{
		{Cap: 50 * spendcap.Dollar}, // each tenant's own, a day
		{Cap: 100 * spendcap.Dollar, Period: spendcap.Month, Shared: "account", AlertAt: []float64{0.5, 0.9}},
	}
	fortyDollars := spendcap.Usage{Input: 4_000_000}
	for _, tenant := range []string{"acme", "globex", "initech"} {
		hold, err := ledger.Admit(ctx, spendcap.Call{Tenant: tenant, Model: "large", Budgets: budgets, Estimate: fortyDollars})
		if refusal, ok := errors.AsType[*spendcap.Refusal](err); ok {
			fmt.Println(tenant, "must wait", refusal.RetryAfter, "for", refusal.Budget.Shared)
			continue
		}
		_, _ = hold.Settle(ctx, spendcap.Result{Usage: fortyDollars})
	}
	// Output:
	// account is above 50% of 100.00
	// initech must wait 6h0m0s for account
}

func ExampleLedger_Totals() {
	ctx := context.Background()
	ledger, _ := spendcap.New(spendcap.Config{Clock: clock.NewMock(), Prices: spendcap.Prices{"large": {Input: spendcap.Dollar}}})
	for _, feature := range []string{"search", "import", "import"} {
		hold, _ := ledger.Admit(ctx, spendcap.Call{Tenant: "acme", Model: "large", Tags: map[string]string{"feature": feature}})
		_, _ = hold.Settle(ctx, spendcap.Result{Usage: spendcap.Usage{Input: 250_000}})
	}

	totals, err := ledger.Totals(ctx, spendcap.Query{
		Tenant: "acme",
		From:   ledger.Today() - 6,
		TagKey: "feature",
		By:     spendcap.Grouping{Tag: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, total := range totals {
		fmt.Println(total.TagValue, total.Calls, total.Cost)
	}
	// Output:
	// import 2 0.50
	// search 1 0.25
}

func ExampleWriteCSV() {
	ctx := context.Background()
	ledger, _ := spendcap.New(spendcap.Config{Store: spendcap.NewMemoryStore(nil)})

	yesterday := ledger.Today() - 1
	records := ledger.Records(ctx, spendcap.Query{AllTenants: true, From: yesterday, To: yesterday})
	if err := spendcap.WriteCSV(os.Stdout, records); err != nil {
		log.Fatal(err)
	}
	// Output:
	// v,id,time,date,tenant,model,route,batch,input_tokens,cache_read_tokens,cache_write_tokens,output_tokens,input_rate,cache_read_rate,cache_write_rate,output_rate,cost,estimated,unpriced,provisional,wait_ns,duration_ns,outcome,shared,tags,note,request_id,priced_as,service_tier,items,user,lifetimes,provider_cost
}

func ExampleLoadLiteLLM() {
	file := strings.NewReader(`{"large": {"input_cost_per_token": 6e-06, "output_cost_per_token": 6e-05}}`)

	prices, err := spendcap.LoadLiteLLM(file, spendcap.Prices{
		"our-fine-tune": {Input: 4 * spendcap.Dollar, Output: 16 * spendcap.Dollar},
	})
	if errors.Is(err, spendcap.ErrBadEntries) {
		log.Print(err) // the other models have their prices
	} else if err != nil {
		log.Fatal(err)
	}
	name, _ := prices.Match("azure/large-2026-01-15")
	fmt.Println(name, prices[name].Input, prices[name].Output)
	// Output: large 6.00 60.00
}

func ExamplePrice_Cost() {
	price := spendcap.Price{
		Input: 3 * spendcap.Dollar, CacheRead: 30 * spendcap.Cent, Output: 15 * spendcap.Dollar,
		Tiers: spendcap.Tiers{{Above: 200_000, Input: 6 * spendcap.Dollar, CacheRead: 60 * spendcap.Cent}},
	}
	fmt.Println(price.Cost(spendcap.Usage{Input: 100_000, CacheRead: 100_000}))
	fmt.Println(price.Cost(spendcap.Usage{Input: 100_000, CacheRead: 150_000}))
	// Output:
	// 0.33 <nil>
	// 0.69 <nil>
}
