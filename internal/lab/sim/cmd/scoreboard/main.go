// Command scoreboard measures pacing and fairness, for the scheduler and three
// baselines, against simulated providers. It fails if a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/sim/scoreboard"
)

type options struct {
	traces, only          string
	seeds                 int
	duration              time.Duration
	baselines, variations bool
}

func main() {
	var o options
	flag.StringVar(&o.traces, "traces", "", "`folder` with the two Azure traces and the Arena trace (default: generated sizes)")
	flag.StringVar(&o.only, "only", "", "run only the rows whose name has this `text`; \"fairness\" selects those figures")
	flag.IntVar(&o.seeds, "seeds", 5, "number of seeds to take the worst of")
	flag.DurationVar(&o.duration, "duration", 30*time.Minute, "simulated time of each run")
	flag.BoolVar(&o.baselines, "baselines", true, "run the baselines too")
	flag.BoolVar(&o.variations, "variations", false, "run other limits, latencies and dialects instead")
	flag.Parse()
	if err := run(os.Stdout, o); err != nil {
		fmt.Fprintln(os.Stderr, "scoreboard:", err)
		os.Exit(1)
	}
}

func run(w io.Writer, o options) error {
	board, err := o.board()
	if err != nil {
		return err
	}
	scenarios, fairness := o.selection()
	if len(scenarios) == 0 && !fairness {
		return fmt.Errorf("-only: no row's name has %q", o.only)
	}
	fmt.Fprintf(w, "Simulated provider, %v from a cold start, worst of %d seeds on two lists of call sizes.\nSizes: %s.\n\n",
		o.duration, o.seeds, board.Traffic.Source)

	var missed, unfair int
	if len(scenarios) > 0 {
		if missed, err = board.PrintPacing(w, scenarios); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	if fairness {
		if unfair, err = board.PrintFairness(w); err != nil {
			return err
		}
	}
	if missed+unfair > 0 {
		return fmt.Errorf("targets missed: %d", missed+unfair)
	}
	return nil
}

func (o options) board() (board scoreboard.Board, err error) {
	if o.seeds < 1 || o.duration <= 0 {
		return board, errors.New("-seeds and -duration must be positive")
	}
	board = scoreboard.Board{Policies: []sim.Policy{sim.Scheduler}, Seeds: o.seeds, Duration: o.duration}
	if o.baselines {
		board.Policies = append(board.Policies, sim.Backoff, sim.FIFO, sim.LastHeader)
	}
	if o.traces == "" {
		board.Traffic = scoreboard.GenerateTraffic()
	} else {
		board.Traffic, err = scoreboard.ReadTraffic(o.traces)
	}
	return board, err
}

func (o options) selection() (scenarios []scoreboard.Scenario, fairness bool) {
	scenarios = scoreboard.Scenarios()
	if o.variations {
		scenarios = scoreboard.Variations()
	}
	scenarios = slices.DeleteFunc(scenarios, func(s scoreboard.Scenario) bool { return !strings.Contains(s.Name, o.only) })
	return scenarios, !o.variations && (o.only == "" || o.only == "fairness")
}
