// Command install is the program that "make install-check" builds outside the
// checkout. It must use every published module, and needs no server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/contrib/otelsched"
	"github.com/llmsched/llmsched/contrib/prom"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/contrib/riverqueue"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

func main() {
	ctx := context.Background()
	if err := errors.Join(chargeOneCall(ctx), refuseMissingServers(ctx)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("ok: a call was charged in SQLite and exported to Prometheus")
}

func chargeOneCall(ctx context.Context) error {
	store, err := sqlstore.OpenSQLite(ctx, "usage.db")
	if err != nil {
		return err
	}
	defer store.Close()
	collector, err := prom.New(prom.Config{})
	if err != nil {
		return err
	}
	s, err := otelsched.New(scheduler.Config{
		Prices:  spendcap.Prices{"m": {Input: 2 * spendcap.Dollar}},
		Stores:  scheduler.Stores{Budgets: store, Timeout: time.Minute},
		OnEvent: collector.OnEvent,
	})
	if err != nil {
		return err
	}
	collector.Attach(s)

	err = s.Do(ctx, scheduler.Call{Tenant: "acme", Model: "m", Input: 1e6}, func(_ context.Context, p *scheduler.Permit) error {
		p.Report(spendcap.Usage{Input: 1e6})
		return nil
	})
	if err != nil {
		return err
	}
	if spent, err := s.Spent(ctx, "acme"); err != nil || spent != 2*spendcap.Dollar {
		return errors.Join(fmt.Errorf("spent %v, want $2", spent), err)
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	if metrics, err := registry.Gather(); err != nil || len(metrics) == 0 {
		return errors.Join(errors.New("no metrics"), err)
	}
	return s.Close(ctx)
}

func refuseMissingServers(ctx context.Context) error {
	if _, err := redisstore.New(redisstore.Config{}); err == nil {
		return errors.New("redisstore.New accepted a Config with no client")
	}
	if _, err := batchapi.New(ctx, batchapi.Config{}); err == nil {
		return errors.New("batchapi.New accepted a Config with no pool")
	}
	if _, err := riverqueue.New(ctx, riverqueue.Config{}); err == nil {
		return errors.New("riverqueue.New accepted a Config with no pool")
	}
	return nil
}
