package scheduler_test

import (
	"context"
	"fmt"
	"log"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// Work that has no tokens is reserved and reported in money.
func ExamplePermit_AddBill() {
	ctx := context.Background()
	s, err := scheduler.New(scheduler.Config{Plan: func(context.Context, string) (scheduler.Plan, error) {
		return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: spendcap.Dollar}}}, nil
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close(ctx)

	for range 3 {
		call := scheduler.Call{Tenant: "acme", Model: "render", Bill: spendcap.FixedCost(50 * spendcap.Cent)}
		err := s.Do(ctx, call, func(_ context.Context, permit *scheduler.Permit) error {
			permit.AddBill(spendcap.FixedCost(32 * spendcap.Cent))
			return nil
		})
		spent, _ := s.Spent(ctx, "acme")
		fmt.Println("ran:", err == nil, "spent:", spent)
	}
	// Output:
	// ran: true spent: 0.32
	// ran: true spent: 0.64
	// ran: false spent: 0.64
}
