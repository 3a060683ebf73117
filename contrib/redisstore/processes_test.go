package redisstore_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/contrib/redisstore"
	"github.com/llmsched/llmsched/internal/lab/testserver"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// replicaVariable holds Redis's addresses when the test binary is run as a replica.
const replicaVariable = "REDISSTORE_TEST_REPLICA"

var (
	tenDollars   = spendcap.Budget{Cap: 10 * spendcap.Dollar}
	organisation = spendcap.Budget{Cap: 10 * spendcap.Dollar, Shared: "org:{a}"}
	prepaid      = spendcap.Budget{Cap: 3 * spendcap.Dollar, Period: spendcap.Lifetime, Shared: "credit/prepaid"}
	replicaPlans = map[string]scheduler.Plan{
		"capped":  {Budgets: []spendcap.Budget{tenDollars}},
		"limited": {Limits: admission.Limits{RequestsPerMinute: 40, FixedWindow: true}},
		"prepaid": {Budgets: []spendcap.Budget{prepaid}},
		"team{1}": {Budgets: []spendcap.Budget{tenDollars, organisation}},
		"team:2}": {Budgets: []spendcap.Budget{tenDollars, organisation}},
	}
)

// replicaMain offers 100 calls for each tenant once its input is closed, and
// repeats one refund. It prints how many ran, and how many alerts and refunds it was told of.
func replicaMain(addrs string) {
	store, err := redisstore.New(redisstore.Config{Client: redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(addrs, ",")})})
	if err != nil {
		log.Fatal(err)
	}
	var mu sync.Mutex
	counts := map[string]int{}
	count := func(what string) {
		mu.Lock()
		defer mu.Unlock()
		counts[what]++
	}
	cfg := scheduler.Config{
		Stores: store.Stores(), Prices: dimePrices, Location: noon(),
		Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) { return replicaPlans[tenant], nil },
		OnEvent: func(_ context.Context, e scheduler.Event) {
			if e.Kind == scheduler.EventBudgetAlert {
				count("alerts for " + e.Alert.Budget.Shared)
			}
		},
		OnRecord: func(_ context.Context, r spendcap.Record) {
			if r.Outcome == spendcap.Adjusted {
				count("refunds")
			}
		},
	}
	cfg.Stores.Timeout = patience
	s, err := scheduler.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() {
			refund := spendcap.Adjustment{Tenant: "prepaid", Amount: -spendcap.Cent, ID: "refund-1"}
			if err := s.Adjust(context.Background(), refund); err != nil {
				log.Fatal(err)
			}
		})
	}
	for tenant := range replicaPlans {
		for range 100 {
			calls.Go(func() {
				ran, err := spendDime(context.Background(), s, tenant)
				if err != nil && !errors.Is(err, spendcap.ErrBudgetExceeded) && !errors.Is(err, admission.ErrRequests) {
					log.Fatal(err)
				}
				if ran {
					count(tenant)
				}
			})
		}
	}
	calls.Wait()
	if err := errors.Join(s.Close(context.Background()), json.NewEncoder(os.Stdout).Encode(counts)); err != nil {
		log.Fatal(err)
	}
}

func TestLimitsDoNotMultiplyByProcesses(t *testing.T) {
	t.Run("single", func(t *testing.T) { testThreeProcesses(t, testserver.NewRedis(t).Addr()) })
	t.Run("cluster", func(t *testing.T) { testThreeProcesses(t, testserver.NewRedisCluster(t).Addrs()...) })
}

func testThreeProcesses(t *testing.T, addrs ...string) {
	// A run that meets the end of a minute has two allowances, and proves less.
	for {
		start := time.Now()
		counts := runReplicas(t, addrs)
		if !time.Now().Truncate(time.Minute).After(start) {
			require.Equal(t, 100, counts["capped"])
			require.Equal(t, 40, counts["limited"])
			require.Equal(t, 100, counts["team{1}"]+counts["team:2}"])
			require.Equal(t, 1, counts["alerts for org:{a}"])
			require.Equal(t, 30, counts["prepaid"])
			require.Equal(t, 1, counts["refunds"])
			break
		}
		for _, addr := range addrs {
			require.NoError(t, connect(t, addr).FlushAll(t.Context()).Err())
		}
	}
	ledger := newLedger(t, open(t, redisstore.Config{Client: connect(t, addrs...)}))
	var teams spendcap.Money
	for _, tenant := range []string{"team{1}", "team:2}"} {
		balances, err := ledger.Balances(t.Context(), tenant, replicaPlans[tenant].Budgets)
		require.NoError(t, err)
		require.Zero(t, balances[0].Held, "a call that the shared budget refused took nothing from the tenant's")
		require.Equal(t, organisation.Cap, balances[1].Spent)
		teams += balances[0].Spent
	}
	require.Equal(t, organisation.Cap, teams)
	balances, err := ledger.Balances(t.Context(), "prepaid", []spendcap.Budget{prepaid})
	require.NoError(t, err)
	require.Equal(t, []spendcap.Balance{{Budget: prepaid, Spent: prepaid.Cap - spendcap.Cent}}, balances)
}

func runReplicas(t *testing.T, addrs []string) map[string]int {
	gate, release, err := os.Pipe()
	require.NoError(t, err)
	defer gate.Close()
	replicas, outputs := make([]*exec.Cmd, 3), make([]bytes.Buffer, 3)
	for i := range replicas {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), replicaVariable+"="+strings.Join(addrs, ","), hourVariable+"="+firstHour, "GORACE=atexit_sleep_ms=0")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = gate, &outputs[i], os.Stderr
		require.NoError(t, cmd.Start())
		replicas[i] = cmd
	}
	require.NoError(t, release.Close())
	total := map[string]int{}
	for i, cmd := range replicas {
		require.NoError(t, cmd.Wait())
		var counts map[string]int
		require.NoError(t, json.NewDecoder(&outputs[i]).Decode(&counts))
		for what, n := range counts {
			total[what] += n
		}
	}
	return total
}
