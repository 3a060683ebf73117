package batchapi_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/contrib/sqlstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// A replica is this test's own program, started again with its parent's address in this variable.
const replicaVariable = "BATCHAPI_TEST_PARENT"

var (
	digits     = regexp.MustCompile(`\d+`)
	ourWrite   = regexp.MustCompile(`(?s)(UPDATE|INSERT INTO|DELETE FROM) "llmsched_batch"\.(requests|batches|parked|quotas)`)
	crashPlans = map[string]scheduler.Plan{"capped": capped(spendcap.Cent / 2)}
)

// replica tells its parent of each step before and after it takes it, and may be killed then.
// A step is a write to the tables, a request to the provider, a step in the budgets or a delivery.
type replica struct {
	spendcap.Store

	parent string
	told   sync.Map
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (r *replica) ask(path, body string) []byte {
	resp, err := http.Post(r.parent+path, "text/plain", strings.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	return must(io.ReadAll(resp.Body))
}

func (r *replica) at(step string) {
	if _, again := r.told.LoadOrStore(step, true); !again {
		r.ask(fmt.Sprint("/step?replica=", os.Getpid()), step)
	}
}

func (r *replica) around(step string) (after func()) {
	r.at("before " + step)
	return func() { r.at("after " + step) }
}

func (r *replica) Reserve(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	defer r.around("reserve " + e.Record.Route)()
	return r.Store.Reserve(ctx, e)
}

func (r *replica) Settle(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	defer r.around("settle " + e.Record.Route)()
	return r.Store.Settle(ctx, e)
}

func (r *replica) Cancel(ctx context.Context, e spendcap.Entry) (spendcap.Reply, error) {
	defer r.around("cancel " + e.Record.Route)()
	return r.Store.Cancel(ctx, e)
}

func (r *replica) RoundTrip(req *http.Request) (*http.Response, error) {
	defer r.around(req.Method + " " + digits.ReplaceAllString(req.URL.Path, ""))()
	return http.DefaultTransport.RoundTrip(req)
}

// TraceQueryStart makes a write inside a transaction end with the commit.
func (r *replica) TraceQueryStart(ctx context.Context, conn *pgx.Conn, q pgx.TraceQueryStartData) context.Context {
	if ourWrite.MatchString(q.SQL) {
		step := strings.Join(strings.Fields(q.SQL), " ")
		if strings.Contains(step, "held_to = ") {
			step = fmt.Sprint("commit as ", q.Args[2])
		}
		conn.PgConn().CustomData()["after"] = r.around(step)
	}
	return ctx
}

func (r *replica) TraceQueryEnd(_ context.Context, conn *pgx.Conn, _ pgx.TraceQueryEndData) {
	data := conn.PgConn().CustomData()
	if after, ok := data["after"].(func()); ok && conn.PgConn().TxStatus() == 'I' {
		delete(data, "after")
		after()
	}
}

type report struct {
	Tenant, ID, Err string
	Body            []byte
	Live            bool
}

func runReplica(parent string) {
	ctx, r, now := context.Background(), &replica{parent: parent}, clock.NewMock()
	follow := func() { now.Set(must(time.Parse(time.RFC3339, string(r.ask("/now", ""))))) }
	follow()
	go func() {
		for range time.Tick(poll / 2) {
			follow()
		}
	}()
	database, provider, _ := strings.Cut(string(r.ask("/addresses", "")), " ")
	r.Store = must(sqlstore.OpenPostgres(ctx, database, sqlstore.WithClock(now)))
	poolConfig := must(pgxpool.ParseConfig(database))
	poolConfig.ConnConfig.Tracer = r
	s := must(scheduler.New(schedulerConfig(now, r, crashPlans)))
	config := configFor(provider, must(pgxpool.NewWithConfig(ctx, poolConfig)), s, &http.Client{Transport: r})
	config.MaxLines, config.OnError = 15, func(context.Context, error) {}
	config.Handler = func(_ context.Context, got batchapi.Result) error {
		defer r.around("deliver")()
		text := ""
		if got.Err != nil {
			text = got.Err.Error()
		}
		r.ask("/result", string(must(json.Marshal(report{got.Tenant, got.ID, text, got.Body, got.Live}))))
		return nil
	}
	log.Fatal(must(batchapi.New(ctx, config)).Run(ctx))
}

// runReplicas keeps two replicas running, and kills one at each step for which kill says so.
func (w *world) runReplicas(kill func(step string) bool) {
	mux := http.NewServeMux()
	mux.HandleFunc("/now", func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, w.clock.Now().Format(time.RFC3339)) })
	mux.HandleFunc("/addresses", func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, w.url, " ", w.fake.URL) })
	mux.HandleFunc("/result", func(_ http.ResponseWriter, req *http.Request) {
		var r report
		if json.NewDecoder(req.Body).Decode(&r) != nil {
			return // its replica was killed
		}
		result := batchapi.Result{Tenant: r.Tenant, ID: r.ID, Body: r.Body, Live: r.Live}
		if r.Err != "" {
			result.Err = errors.New(r.Err)
		}
		_ = w.handle(req.Context(), result)
	})
	var processes sync.Map
	mux.HandleFunc("/step", func(_ http.ResponseWriter, req *http.Request) {
		step, err := io.ReadAll(req.Body)
		if p, alive := processes.Load(req.URL.Query().Get("replica")); err == nil && alive && kill(string(step)) {
			processes.Delete(req.URL.Query().Get("replica"))
			p.(*testserver.Process).Stop(syscall.SIGKILL)
		}
	})
	parent := httptest.NewServer(mux)
	ctx, cancel := context.WithCancel(context.Background())
	var keepers sync.WaitGroup
	w.t.Cleanup(func() { cancel(); keepers.Wait(); parent.Close() })
	for range 2 {
		keepers.Go(func() {
			for ctx.Err() == nil {
				cmd := exec.Command(os.Args[0])
				cmd.Env, cmd.Stderr = append(os.Environ(), replicaVariable+"="+parent.URL), os.Stderr
				p, err := testserver.StartProcess(cmd)
				if !assert.NoError(w.t, err) {
					return
				}
				processes.Store(fmt.Sprint(cmd.Process.Pid), p)
				select {
				case <-p.Done():
				case <-ctx.Done():
					p.Stop(syscall.SIGKILL)
				}
			}
		})
	}
}

func TestSIGKILLAtEachStep(t *testing.T) {
	w := newWorld(t, setup{plans: crashPlans})
	for i, e := range both {
		add := func(tenant, name string, n int, within time.Duration) {
			for j := range n {
				r := w.request(e, tenant, fmt.Sprint(name, i, "-", j), within)
				r.BatchOnly = true
				w.add(r)
			}
		}
		add("capped", "r", 12, 10*time.Hour)
		add("a", "r", 25, day)
		add("b", "stuck", 1, 5*time.Hour)
		for _, name := range []string{"bad", "invalid", "flaky", "expire"} {
			add("b", name, 1, day)
		}
	}
	var killed sync.Map
	var kills atomic.Int32
	w.runReplicas(func(step string) bool {
		_, again := killed.LoadOrStore(step, true)
		if !again {
			kills.Add(1)
		}
		return !again
	})
	w.sent(1)
	results, books := w.finish(30 * time.Minute)
	t.Logf("%d kills", kills.Load())
	for _, step := range []string{
		"POST /v/files", "POST /v/batches", "POST /v/messages/batches", "GET /v/files/file-/content", "DELETE /v/files/file-",
		"reserve openai-batch", "settle anthropic-batch", "cancel openai-batch", "commit as creating", "commit as closing", "deliver",
	} {
		_, ok := killed.Load("after " + step)
		assert.True(t, ok, "a replica was killed after %s", step)
	}
	for label, r := range results {
		if r.Tenant == "a" {
			assert.NoError(t, r.Err, label)
		}
	}
	assert.Greater(t, books.Paid["capped"], int64(spendcap.Cent/4))
}

func TestSIGKILLDuringALiveCall(t *testing.T) {
	w := newWorld(t, setup{})
	w.submit(batchapi.OpenAIChat, "a", "r", 1, time.Hour)
	w.runReplicas(func(step string) bool { return step == "after POST /v/chat/completions" })
	w.until("it is delivered", w.empty)
	require.EqualError(t, w.delivered()["a/r-0"].Err, batchapi.ErrReplyLost.Error())
	assert.Equal(t, map[string]int{"a/r-0": 1}, w.fake.Books().Billed)
	w.clock.Add(time.Hour)
	assert.EqualValues(t, 1, w.spent("a").Estimated)
}
