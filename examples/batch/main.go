// Batch starts PostgreSQL and a fake provider on loopback, runs a night's work for several
// tenants through contrib/batchapi on a fast clock, and prints what each paid.
//
// It needs PostgreSQL to be installed, and removes what it made.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/spendcap"
)

// order is one tenant's work for the night.
type order struct {
	tenant   string
	endpoint batchapi.Endpoint
	requests int
	within   time.Duration
	cap      spendcap.Money
}

const day = 24 * time.Hour

var orders = []order{
	{"importer", batchapi.OpenAIChat, 1200, day, 0},
	{"search", batchapi.OpenAIEmbeddings, 300, day, 0},
	{"reports", batchapi.AnthropicMessages, 400, day, 0},
	{"startup", batchapi.OpenAIChat, 10, day, 0},
	{"capped", batchapi.AnthropicMessages, 100, day, 10 * spendcap.Cent},
	{"morning", batchapi.OpenAIResponses, 60, 3 * time.Hour, 0},
	{"urgent", batchapi.AnthropicMessages, 20, time.Hour, 0},
}

// line is how a tenant's night went.
type line struct {
	order

	met, live         int
	last              time.Duration
	paid, atLivePrice spendcap.Money
}

func (l *line) saved() float64 { return 1 - float64(l.paid)/float64(l.atLivePrice) }

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	_, err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		log.Fatal("batch: ", err)
	}
}

func run(ctx context.Context, out io.Writer) (_ []*line, err error) {
	fmt.Fprintln(out, "Starting PostgreSQL and a fake provider, whose batches take 3 hours.")
	fmt.Fprintln(out, "It lets some lines expire, has a queue of unstated size and loses some replies.")
	began, n := time.Now(), &night{}
	defer func() { err = errors.Join(err, n.close()) }()
	if err := n.start(ctx); err != nil {
		return nil, err
	}
	if err := n.work(ctx); err != nil {
		return nil, err
	}
	lines, err := n.audit(ctx)
	if err != nil {
		return nil, err
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\nTenant\tDeadline\tMet\tLast reply\tRun live\tPaid\tLive price\tSaved\t")
	for _, l := range lines {
		fmt.Fprintf(table, "%s\t%.0f h\t%d of %d\t%.1f h\t%d\t$%.4f\t$%.4f\t%.0f%%\t\n", l.tenant, l.within.Hours(), l.met, l.requests,
			l.last.Hours(), l.live, float64(l.paid)/1e9, float64(l.atLivePrice)/1e9, 100*l.saved())
	}
	if err := table.Flush(); err != nil {
		return nil, err
	}
	books := n.fake.Books()
	fmt.Fprintf(out, "\nThe provider took %d batches and refused %d for a full queue. %d were cancelled as late, and %d replies were lost.\n",
		len(books.Batches), books.Full, books.Cancelled, n.lost.Load())
	fmt.Fprintf(out, "No request was billed twice, and each tenant's recorded spend equals the provider's bill. This took %.0f s.\n", time.Since(began).Seconds())
	return lines, nil
}
