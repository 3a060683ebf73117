package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
)

// producer inserts jobs, as a web server would, and works none.
type producer struct {
	client   *river.Client[pgx.Tx]
	inserted int
}

func (p *producer) insert(ctx context.Context, n int, d document) error {
	_, err := p.client.InsertManyFast(ctx, slices.Repeat([]river.InsertManyParams{{Args: d}}, n))
	p.inserted += n
	return err
}

func (f *fleet) showQueue(ctx context.Context, jobs int) error {
	s, err := scheduler.New(scheduler.Config{Plan: planOf})
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	p := new(producer)
	if p.client, _, err = newRiver(ctx, f.pool, s, &river.Config{}); err != nil {
		return err
	}
	fmt.Fprintf(f.out, "\nA fair, durable queue: one tenant imports %d documents.\n", jobs)
	if err := errors.Join(p.insert(ctx, jobs, document{"importer", 1000}), f.awaitCalls(ctx, 200)); err != nil {
		return err
	}
	if err := f.showSmallTenant(ctx, p); err != nil {
		return err
	}
	orphans, err := f.showShares(ctx, p)
	if err != nil {
		return err
	}
	return f.showNothingLost(ctx, p, orphans)
}

func (f *fleet) showSmallTenant(ctx context.Context, p *producer) error {
	start := time.Now()
	if err := p.insert(ctx, 3, document{"small", 1000}); err != nil {
		return err
	}
	err := await(ctx, "the small tenant is served", func() (bool, error) { return count(f.provider.Log(), "Tenant", "small") >= 3, nil })
	if err != nil {
		return err
	}
	waited, calls := time.Since(start), f.provider.Log()
	return f.report(waited < 10*time.Second, "another tenant's 3 jobs ran within %.1f s, when %d of the import's had",
		waited.Seconds(), count(calls, "Tenant", "importer"))
}

// showShares returns the jobs that the killed replica had in hand.
func (f *fleet) showShares(ctx context.Context, p *producer) (orphans []int64, err error) {
	fmt.Fprintln(f.out, "\nTwo more tenants queue jobs of other sizes, and the elected replica is killed.")
	err = errors.Join(p.insert(ctx, 5000, document{"silver", 700}), p.insert(ctx, 5000, document{"gold", 2500}), f.awaitCalls(ctx, 300))
	if err != nil {
		return nil, err
	}
	from := len(f.provider.Log())
	if err := f.awaitCalls(ctx, 1000); err != nil {
		return nil, err
	}
	if orphans, err = f.replaceElected(ctx); err != nil {
		return nil, err
	}
	if err := f.awaitCalls(ctx, 1500); err != nil {
		return nil, err
	}

	tokens, total := map[string]float64{}, 0.0
	for _, call := range f.provider.Log()[from:] {
		tokens[call.Header.Get("Tenant")] += float64(call.Usage.Input)
		total += float64(call.Usage.Input)
	}
	weights := plans["importer"].Weight + plans["silver"].Weight + plans["gold"].Weight
	for _, tenant := range []string{"importer", "silver", "gold"} {
		share, due := tokens[tenant]/total, plans[tenant].Weight/weights
		err = errors.Join(err, f.report(math.Abs(share/due-1) <= 0.1, "%-9s %4.1f%% of the tokens for %4.1f%% of the weight", tenant+":", 100*share, 100*due))
	}
	return orphans, err
}

func (f *fleet) replaceElected(ctx context.Context) (orphans []int64, err error) {
	const (
		elected = `SELECT coalesce(min(application_name), '') FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE locktype = 'advisory' AND granted AND xact_start IS NULL`
		inHand = `SELECT array_agg(id) FROM river_job WHERE state = 'running' AND attempted_by[cardinality(attempted_by)] = $1`
	)
	var name string
	err = await(ctx, "the elected replica is busy", func() (bool, error) {
		err := errors.Join(f.pool.QueryRow(ctx, elected).Scan(&name), f.pool.QueryRow(ctx, inHand, name).Scan(&orphans))
		return len(orphans) > 0, err
	})
	if err != nil {
		return nil, err
	}
	f.replicas[slices.IndexFunc(f.replicas, func(r *replica) bool { return r.name == name })].process.Stop(os.Kill)
	if err := f.pool.QueryRow(ctx, inHand, name).Scan(&orphans); err != nil {
		return nil, err
	}
	successor, err := f.addReplica(ctx)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(f.out, "  killed %s with %d jobs in hand; started %s\n", name, len(orphans), successor.name)
	return orphans, nil
}

func (f *fleet) showNothingLost(ctx context.Context, p *producer, orphans []int64) error {
	fmt.Fprintln(f.out, "\nWaiting for River to rescue the dead replica's jobs; it looks every 30 s.")
	err := await(ctx, "they have run", func() (done bool, err error) {
		const finished = `SELECT count(*) = 0 FROM river_job WHERE id = ANY($1) AND state <> 'completed'`
		err = f.pool.QueryRow(ctx, finished, orphans).Scan(&done)
		return done, err
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(f.out, "  all %d have now run\n", len(orphans))
	var completed []int64
	var waiting int
	err = f.pool.QueryRow(ctx, `SELECT array_agg(id) FILTER (WHERE state = 'completed'), count(*) FILTER (WHERE finalized_at IS NULL)
		FROM river_job`).Scan(&completed, &waiting)
	if err != nil {
		return err
	}
	sent := map[string]bool{}
	for _, call := range f.provider.Log() {
		sent[call.Header.Get("Job")] = true
	}
	ran := len(slices.DeleteFunc(completed, func(id int64) bool { return !sent[strconv.FormatInt(id, 10)] }))
	lost := p.inserted - ran - waiting
	return f.report(lost == 0, "of %d jobs, %d have run, %d are yet to finish and %d are lost", p.inserted, ran, waiting, lost)
}

func (f *fleet) awaitCalls(ctx context.Context, more int) error {
	want := len(f.provider.Log()) + more
	return await(ctx, "more jobs have run", func() (bool, error) { return len(f.provider.Log()) >= want, nil })
}

// count returns how many of the calls had this value in this header.
func count(calls []fakeprovider.Entry, header, value string) (n int) {
	for i := range calls {
		if calls[i].Header.Get(header) == value {
			n++
		}
	}
	return n
}
