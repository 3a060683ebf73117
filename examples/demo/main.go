// Command demo sends the same calls to a rate-limited fake provider twice, first
// through one FIFO queue and then through the scheduler, and prints what each
// tenant got. The workers, the HTTP and the clock are real. It needs no key.
//
//	make demo
//	make demo TRACE=calls.csv
//
// With -serve it sends the calls through the scheduler over and over, and serves
// the status page and Prometheus metrics until it is interrupted.
//
//	make demo SERVE=127.0.0.1:8080
//	make demo SERVE=127.0.0.1:8080 STARVE=1
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/llmsched/llmsched/examples/internal/compare"
	"github.com/llmsched/llmsched/internal/lab/trace"
	"github.com/llmsched/llmsched/scheduler"
)

func main() {
	path := flag.String("trace", "", "CSV or JSON Lines `file` whose calls are sent, time compressed")
	address := flag.String("serve", "", "keep running, with the status page and /metrics at this `address`")
	starve := flag.Bool("starve", false, "with -serve, add interactive calls that leave batch work nothing")
	var format trace.Options
	format.AddFlags(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "demo: unexpected argument %q; give a trace with -trace\n", flag.Arg(0))
		os.Exit(2)
	}
	if *starve && *address == "" {
		fmt.Fprintln(os.Stderr, "demo: -starve needs an address to show it at, such as -serve 127.0.0.1:8080")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	sc, err := load(*path, format)
	if err == nil && *address != "" {
		err = serve(ctx, sc, *address, *starve, os.Stdout)
	} else if err == nil {
		err = show(ctx, sc, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func load(path string, format trace.Options) (scenario, error) {
	if path == "" {
		return builtIn(), nil
	}
	t, err := trace.ReadFile(path, format)
	if err != nil {
		return scenario{}, err
	}
	return fromTrace(t)
}

func show(ctx context.Context, sc scenario, out io.Writer) error {
	fmt.Fprintf(out, "%s\n\n", sc.story)
	fmt.Fprintf(out, "A fake provider on loopback allows %s tokens a second. The calls are sent twice, by %d workers:\n", compare.Count(sc.tokensPerSecond), sc.workers)
	fmt.Fprint(out, "  FIFO      one queue for all; a worker that gets a 429 backs off and tries again\n")
	fmt.Fprint(out, "  llmsched  a fair queue, which interactive calls go around; it learns the limit from the replies\n\n")

	fifo, scheduled, err := playBoth(ctx, sc, out)
	if err == nil {
		report(out, sc, fifo, scheduled)
	}
	return err
}

func playBoth(ctx context.Context, sc scenario, out io.Writer) (fifo, scheduled result, err error) {
	s, err := scheduler.New(sc.config())
	if err != nil {
		return fifo, scheduled, err
	}
	defer func() {
		// Jobs that a run left queued have no worker now, so they are not waited for.
		now, cancel := context.WithCancel(ctx)
		cancel()
		_ = s.Close(now)
	}()
	if fifo, err = play(ctx, sc, compare.NewProgress(out, "FIFO", len(sc.calls)), startFIFO); err == nil {
		scheduled, err = play(ctx, sc, compare.NewProgress(out, "llmsched", len(sc.calls)), startScheduled(s))
	}
	return fifo, scheduled, err
}

func report(out io.Writer, sc scenario, fifo, scheduled result) {
	const maxRows = 30
	rows := compare.Rows(fifo.tenants, scheduled.tenants)
	all := compare.Sum("", rows)
	columns := []compare.Column{compare.MedianWait, compare.P99Wait, compare.TokensUsed, compare.Spend, compare.Refusals, compare.RateLimited}
	if all.FIFO.Failed+all.Scheduler.Failed > 0 {
		columns = append(columns, compare.Failures)
	}
	cutShort := all.FIFO.Expired+all.Scheduler.Expired > 0
	if cutShort {
		columns = append(columns, compare.Expiries)
	}

	fmt.Fprint(out, "\nEach cell is FIFO → llmsched. A wait lasts from a call's arrival until it is sent for the last time.\n\n")
	compare.Print(out, "tenant", compare.Top(rows, maxRows), columns...)
	if cutShort {
		fmt.Fprintf(out, "\nA run is stopped after %s, and calls that have not ended count as expired. Is this machine busy?\n", compare.Duration(sc.timeLimit))
		return
	}
	fmt.Fprintf(out, "\nThe last call ended after %s → %s.\n", compare.Duration(fifo.took), compare.Duration(scheduled.took))
	fmt.Fprint(out, "Told the limit, a rate limiter would spare FIFO its 429s but not its waits: see examples/replay.\n")
}
