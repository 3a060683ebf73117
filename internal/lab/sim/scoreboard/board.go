package scoreboard

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim"
)

// Board runs scenarios and prints the worst of each figure, over both lists of
// sizes and all seeds.
type Board struct {
	Traffic  Traffic
	Policies []sim.Policy
	Seeds    int
	Duration time.Duration
}

// Score returns the worst that a policy does in a scenario.
func (b Board) Score(scenario Scenario, policy sim.Policy) (Score, error) {
	scores, err := each(b, func(sizes Sizes, seed uint64) (Score, error) {
		return Trial{scenario, policy, sizes, seed, b.Duration}.Run()
	})
	worst := Score{Used: 1}
	for _, score := range scores {
		worst = worst.Worst(score)
	}
	return worst, err
}

// each measures something for both lists of sizes and every seed, on all cores.
func each[T any](b Board, measure func(Sizes, uint64) (T, error)) ([]T, error) {
	results, errs := make([]T, 2*b.Seeds), make([]error, 2*b.Seeds)
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	var group sync.WaitGroup
	for i := range results {
		cores <- struct{}{}
		group.Go(func() {
			results[i], errs[i] = measure([]Sizes{b.Traffic.Code, b.Traffic.Chat}[i%2], uint64(1+i/2))
			<-cores
		})
	}
	group.Wait()
	return results, errors.Join(errs...)
}

// PrintPacing prints each row as soon as it is measured, and returns the number
// of targets that the scheduler missed.
func (b Board) PrintPacing(w io.Writer, scenarios []Scenario) (missed int, err error) {
	const row = "%-36s %-12s %7s %8s %9s %8s %7s  %s\n"
	fmt.Fprintf(w, row, "provider", "policy", "used", "429s", "p99 wait", "refused", "stall", "target")
	for _, scenario := range scenarios {
		name := scenario.Name
		for _, policy := range b.Policies {
			s, err := b.Score(scenario, policy)
			if err != nil {
				return missed, fmt.Errorf("%s, %v: %w", scenario.Name, policy, err)
			}
			verdict := ""
			if policy == sim.Scheduler {
				verdict = judge(s.Meets(scenario.Target), &missed)
			}
			fmt.Fprintf(w, row, name, policy, percent(s.Used, 1), percent(s.RateLimited, 2),
				s.P99.Round(time.Millisecond), percent(s.Refused, 2), s.Stall.Round(time.Second), verdict)
			name = ""
		}
	}
	return missed, nil
}

// PrintFairness prints both fairness figures, and returns the number of targets missed.
func (b Board) PrintFairness(w io.Writer) (missed int, err error) {
	var ours, fifo time.Duration // of the seed on which they are closest
	for seed := range uint64(b.Seeds) {
		o, errOurs := WaitBehindImport(b.Traffic, sim.Scheduler, seed+1)
		f, errFIFO := WaitBehindImport(b.Traffic, sim.FIFO, seed+1)
		if err := errors.Join(errOurs, errFIFO); err != nil {
			return missed, err
		}
		if seed == 0 || o.Seconds()*fifo.Seconds() > ours.Seconds()*f.Seconds() {
			ours, fifo = o, f
		}
	}
	speedup := fifo.Seconds() / ours.Seconds()
	fmt.Fprintf(w, "p99 wait of small tenants behind a 10,000-job import: %v, under FIFO %v: %.0f times shorter  %s\n",
		ours.Round(time.Millisecond), fifo.Round(time.Second), speedup, judge(speedup >= MinSpeedup, &missed))

	var worst [2]float64
	for i, policy := range []sim.Policy{sim.Scheduler, sim.FIFO} {
		spreads, err := each(b, func(sizes Sizes, seed uint64) (float64, error) {
			return ShareSpread(sizes, policy, seed, b.Duration)
		})
		if err != nil {
			return missed, err
		}
		for _, spread := range spreads {
			worst[i] = max(worst[i], spread)
		}
	}
	fmt.Fprintf(w, "spread of backlogged tenants' real tokens per unit of weight: %s, under FIFO %s  %s\n",
		percent(worst[0], 1), percent(worst[1], 0), judge(worst[0] <= MaxSpread, &missed))
	return missed, nil
}

func judge(met bool, missed *int) string {
	if met {
		return "met"
	}
	*missed++
	return "MISSED"
}

func percent(share float64, digits int) string { return fmt.Sprintf("%.*f%%", digits, 100*share) }
