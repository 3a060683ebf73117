package scheduler_test

import (
	"fmt"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// Any of these can be a Config.TurnCost.
func ExampleTurn() {
	outputDouble := func(t scheduler.Turn) int64 { return t.Usage.Input + 2*t.Usage.Output }
	money := func(t scheduler.Turn) int64 { return int64(t.Cost) }
	slotTime := func(t scheduler.Turn) int64 { return int64(t.Duration) }

	turn := scheduler.Turn{Usage: spendcap.Usage{Input: 900, Output: 100}, Cost: spendcap.Cent, Duration: time.Second}
	fmt.Println(outputDouble(turn), money(turn), slotTime(turn))
	// Output: 1100 10000000 1000000000
}
