// Saas runs an agent for the users of paying organisations. Each organisation has a
// plan and prepaid credit, pays a markup, and gives every run a budget.
//
//	go run ./examples/saas
//	curl -i -H 'X-Org: acme' -d id=pay-1 -d amount=5.00 localhost:8080/payments
//	curl -i -H 'X-Org: acme' -H 'X-User: ann' -d task=hello localhost:8080/runs
//	curl -i -H 'X-Org: acme' -H 'X-User: ann' localhost:8080/usage
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"sync"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// model stands for your model client. It takes one step of a task.
type model func(ctx context.Context, task string, step int) (done bool, _ spendcap.Usage, _ error)

type service struct {
	scheduler *scheduler.Scheduler
	model     model

	// payments stands for a table in your database, by organisation and payment ID.
	mu       sync.Mutex
	payments map[string]map[string]spendcap.Money
}

// newService keeps spend in memory. Set Config.Stores, or a restart gives all credit back.
func newService(m model) (app *service, err error) {
	app = &service{model: m, payments: map[string]map[string]spendcap.Money{}}
	app.scheduler, err = scheduler.New(scheduler.Config{
		Prices: spendcap.Prices{"large": {Input: 5 * spendcap.Dollar, Output: 25 * spendcap.Dollar}},
		Plan:   app.plan,
	})
	return app, err
}

func (app *service) plan(_ context.Context, org string) (scheduler.Plan, error) {
	plan := scheduler.Plan{
		Markup:     1.2,
		UserLimits: admission.Limits{RequestsPerMinute: 20},
		Budgets: []spendcap.Budget{
			{Cap: app.purchased(org), Period: spendcap.Lifetime, Shared: "credit/" + org},
			{Cap: 500 * spendcap.Dollar, Period: spendcap.Month, StartDay: 15},
		},
	}
	if org == "enterprise" {
		plan.Weight, plan.UserLimits.RequestsPerMinute = 10, 200
	}
	return plan, nil
}

func (app *service) purchased(org string) (sum spendcap.Money) {
	app.mu.Lock()
	defer app.mu.Unlock()
	for _, amount := range app.payments[org] {
		sum += amount
	}
	return sum
}

// pay is the payment provider's hook, which may come twice.
func (app *service) pay(r *http.Request, org, _ string) (string, error) {
	amount, err := spendcap.ParseMoney(r.FormValue("amount"))
	if err != nil || amount <= 0 || amount > 10_000*spendcap.Dollar || r.FormValue("id") == "" {
		return "", errBadPayment
	}
	app.mu.Lock()
	if app.payments[org] == nil {
		app.payments[org] = map[string]spendcap.Money{}
	}
	first := cmp.Or(app.payments[org][r.FormValue("id")], amount)
	app.payments[org][r.FormValue("id")] = first
	app.mu.Unlock()
	if first != amount {
		return "", errBadPayment
	}
	return "purchased " + app.purchased(org).String(), app.scheduler.Reload(r.Context(), org)
}

var errBadPayment = errors.New("a payment needs an id of its own, and an amount of up to 10000.00")

// run takes steps until the task is done or a budget is spent.
func (app *service) run(r *http.Request, org, user string) (string, error) {
	call := scheduler.Call{
		Tenant: org, User: user, Model: "large", Input: 1000, MaxOutput: 200,
		Budgets: []spendcap.Budget{
			{Cap: 50 * spendcap.Cent, Period: spendcap.Lifetime, Shared: "run/" + rand.Text(), ForgetAfter: time.Hour},
		},
		WaitForLimit: true, MaxWait: time.Minute,
	}
	steps := 0
	for done := false; !done; steps++ {
		err := app.scheduler.Do(r.Context(), call, func(ctx context.Context, p *scheduler.Permit) (err error) {
			var usage spendcap.Usage
			if done, usage, err = app.model(ctx, r.FormValue("task"), steps); err == nil {
				p.Report(usage)
			}
			return err
		})
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("done in %d steps", steps), nil
}

func (app *service) usage(r *http.Request, org, user string) (string, error) {
	totals, err := app.scheduler.Totals(r.Context(), spendcap.Query{Tenant: org, User: user})
	if err != nil {
		return "", err
	}
	var spent spendcap.Money
	for _, total := range totals {
		spent += total.Cost
	}
	status, err := app.scheduler.Tenant(r.Context(), org)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("spent %v, credit left %v", spent, status.Budgets[0].Left()), nil
}

func (app *service) handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(r *http.Request, org, user string) (string, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			// A real service takes both from its authentication, and checks a payment's signature.
			org, user := r.Header.Get("X-Org"), r.Header.Get("X-User")
			if org == "" {
				http.Error(w, "set the X-Org header", http.StatusBadRequest)
				return
			}
			switch reply, err := serve(r, org, user); {
			case err == nil:
				fmt.Fprintln(w, reply)
			case scheduler.WriteRefusal(w, err):
			case errors.Is(err, scheduler.ErrInvalidCall), errors.Is(err, errBadPayment):
				http.Error(w, err.Error(), http.StatusBadRequest)
			default:
				http.Error(w, "something failed", http.StatusBadGateway)
			}
		})
	}
	handle("POST /payments", app.pay)
	handle("POST /runs", app.run)
	handle("GET /usage", app.usage)
	return mux
}

// stepPerByte is a model that needs a step for each byte of its task.
func stepPerByte(_ context.Context, task string, step int) (bool, spendcap.Usage, error) {
	return step+1 >= len(task), spendcap.Usage{Input: 1000, Output: 200}, nil
}

func main() {
	addr := flag.String("addr", "localhost:8080", "address to listen on")
	flag.Parse()
	app, err := newService(stepPerByte)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", *addr)
	log.Fatal((&http.Server{Addr: *addr, Handler: app.handler(), ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}
