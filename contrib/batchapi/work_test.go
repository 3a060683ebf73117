package batchapi_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/internal/lab/fakebatch"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const step = 10 * time.Minute

func TestTheDeadlineChoosesBetweenBatchAndLive(t *testing.T) {
	w := newWorld(t, setup{})
	for i, e := range append(slices.Clone(both), batchapi.OpenAIResponses, batchapi.OpenAIEmbeddings) {
		w.submit(e, "patient", fmt.Sprint(i), 5, day)
		w.submit(e, "hurried", fmt.Sprint(i), 5, 90*time.Minute)
	}
	w.start()
	w.until("the live calls are made", func() bool { return len(w.delivered()) == 20 })
	results, books := w.finish(step)
	w.allInTime(results)
	for label, r := range results {
		assert.NoError(t, r.Err)
		assert.Equal(t, r.Tenant == "hurried", r.Live, label)
	}
	assert.Equal(t, books.AtLivePrice["patient"], 2*books.Paid["patient"])
	assert.Empty(t, w.reported())
}

func TestALateBatchKeepsWhatFinished(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{fake: fakebatch.Config{Takes: 4 * time.Hour}})
		w.submit(e, "a", "r", 20, 3*time.Hour)
		only := w.request(e, "a", "stuck", 3*time.Hour)
		only.BatchOnly = true
		w.add(only)
		w.start()
		w.sent(1)
		results, books := w.finish(step)
		w.allInTime(results)
		assert.InDelta(t, 10, len(books.Live), 1, "half had finished after two hours")
		assert.ErrorIs(t, results["a/stuck"].Err, scheduler.ErrExpired)
		assert.Len(t, books.Billed, 20)
	})
}

func TestOneBadLineFailsAlone(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{fake: fakebatch.Config{Takes: step}})
		for _, name := range []string{"good", "bad", "invalid", "flaky", "poison", "expire"} {
			w.submit(e, "a", name, 2, day)
		}
		w.submit(e, "b", "good", 9, day)
		w.start()
		results, books := w.finish(step)
		assert.Empty(t, books.Live)
		for label, r := range results {
			if !slices.Contains([]string{"bad", "invalid", "poison"}, r.ID[:len(r.ID)-2]) {
				assert.NoError(t, r.Err, label)
				continue
			}
			failure, ok := errors.AsType[*scheduler.Failure](r.Err)
			require.True(t, ok, "%s: %v", label, r.Err)
			assert.Equal(t, http.StatusBadRequest, failure.Status)
			assert.Contains(t, string(r.Body), `"message"`)
		}
	})
}

func TestLiveCallsFailAndAreRetried(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{})
		w.submit(e, "a", "bad", 1, time.Hour)
		w.submit(e, "a", "flaky", 1, time.Hour)
		w.start()
		results, _ := w.finish(time.Second)
		assert.NoError(t, results["a/flaky-0"].Err)
		assert.Equal(t, scheduler.ClassCaller, scheduler.Classify(results["a/bad-0"].Err))
	})
}

func TestTheCapHoldsAcrossARestart(t *testing.T) {
	const limit = spendcap.Cent
	w := newWorld(t, setup{plans: map[string]scheduler.Plan{"a": capped(limit), "poor": capped(1000)}})
	w.submit(batchapi.OpenAIChat, "a", "r", 60, 8*time.Hour)
	w.submit(batchapi.OpenAIChat, "poor", "r", 1, day)
	w.submit(batchapi.OpenAIChat, "free", "r", 5, day)
	unpriced := w.request(batchapi.AnthropicMessages, "poor", "unpriced", day)
	unpriced.Body = []byte(`{"model": "other", "max_tokens": 1}`)
	w.add(unpriced)
	stop := w.start()
	w.sent(2)
	w.until("the rest waits", func() bool {
		s, err := w.Status(t.Context(), "a")
		return err == nil && s.WaitingFor == scheduler.ReasonBudget && s.InBatch > 0 && s.Waiting+s.InBatch == 60
	})
	stop()
	assert.InDelta(t, int64(limit), int64(w.balance("a").Held), float64(limit)/10)
	_, err := w.scheduler.Acquire(t.Context(), scheduler.Call{Tenant: "a", Model: "m", Input: 1000})
	assert.ErrorIs(t, err, scheduler.ErrBudgetExceeded, "live calls see the holds")

	w.start()
	results, books := w.finish(2 * step)
	assert.Greater(t, books.Paid["a"], int64(limit)*8/10, "what the holds did not need is used")
	assert.ErrorIs(t, results["poor/r-0"].Err, scheduler.ErrBudgetExceeded)
	assert.ErrorIs(t, results["poor/unpriced"].Err, scheduler.ErrUnpriced)
	assert.ErrorIs(t, results["a/r-59"].Err, scheduler.ErrBudgetExceeded)
	assert.ErrorIs(t, results["a/r-59"].Err, scheduler.ErrExpired)
	assert.NoError(t, results["free/r-4"].Err)
}

func TestCreditAndMarkupApply(t *testing.T) {
	credit := spendcap.Budget{Cap: spendcap.Dollar, Period: spendcap.Lifetime, Shared: "credit/a"}
	w := newWorld(t, setup{plans: map[string]scheduler.Plan{"a": {Markup: 2, Budgets: []spendcap.Budget{credit}}}})
	for id, within := range map[string]time.Duration{"batch": day, "live": time.Hour} {
		r := w.request(batchapi.OpenAIChat, "a", id, within)
		r.User, r.Tags = "ann", map[string]string{"id": id}
		w.add(r)
	}
	w.start()
	w.sent(1)
	w.until("the live call ends", func() bool { return w.spent("a").Calls == 1 })
	w.pass(time.Hour, w.empty)
	assert.EqualValues(t, 2*w.fake.Books().Paid["a"], w.balance("a").Spent)
	routes := map[string]string{}
	for record, err := range w.scheduler.Records(t.Context(), spendcap.Query{Tenant: "a"}) {
		require.NoError(t, err)
		routes[record.User+" "+record.Tags["id"]] = record.Route
	}
	assert.Equal(t, map[string]string{"ann batch": "openai-batch", "ann live": "m"}, routes)
}

func TestAPausedTenantWaits(t *testing.T) {
	w := newWorld(t, setup{})
	require.NoError(t, w.scheduler.PauseTenant("a"))
	w.submit(batchapi.OpenAIChat, "a", "r", 3, day)
	w.start()
	w.until("it waits", func() bool {
		s, _ := w.Status(t.Context(), "a")
		return s == batchapi.Status{Waiting: 3, WaitingFor: scheduler.ReasonTenantPaused}
	})
	w.scheduler.ResumeTenant("a")
	w.sent(1)
	w.finish(time.Hour)
}

func tenantsIn(batch []string) map[string]int {
	count := map[string]int{}
	for _, label := range batch {
		tenant, _, _ := strings.Cut(label, "/")
		count[tenant]++
	}
	return count
}

func TestTenantsShareByWeightAndCost(t *testing.T) {
	w := newWorld(t, setup{
		plans:  map[string]scheduler.Plan{"heavy": {Weight: 3}},
		config: func(c *batchapi.Config) { c.QueueRequests, c.MaxLines = 200, 45 },
	})
	w.submit(batchapi.AnthropicMessages, "heavy", "r", 400, day)
	w.submit(batchapi.AnthropicMessages, "light", "r", 400, day)
	for i := range 400 {
		r := w.request(batchapi.AnthropicMessages, "wordy", fmt.Sprint(i), day)
		r.Body = []byte(strings.Replace(string(r.Body), `"max_tokens": 100`, `"max_tokens": 300`, 1))
		w.add(r)
	}
	w.start()
	w.sent(4)
	w.catchUp()
	batches := w.fake.Books().Batches
	require.Len(t, batches, 4, "bulk work leaves a tenth of the queue")
	got := tenantsIn(slices.Concat(batches...))
	assert.InDelta(t, 120, got["heavy"], 3)
	assert.InDelta(t, 40, got["light"], 2)
	assert.InDelta(t, 20, got["wordy"], 2)

	// No time passes, so none of the bulk batches ends.
	w.submit(batchapi.AnthropicMessages, "small", "r", 10, day)
	w.until("the small tenant's requests are sent", func() bool { return tenantsIn(slices.Concat(w.fake.Books().Batches...))["small"] == 10 })
	for _, batch := range w.fake.Books().Batches[4:] {
		assert.Len(t, tenantsIn(batch), 1)
	}
}

func TestBatchesKeepToTheirLimits(t *testing.T) {
	w := newWorld(t, setup{config: func(c *batchapi.Config) { c.MaxBytes = 150_000 }})
	for i := range 3 {
		r := w.request(batchapi.OpenAIEmbeddings, "inputs", fmt.Sprint(i), day)
		r.Body = fmt.Appendf(nil, `{"model":"m","user":"inputs/%d","input":[%s"a"]}`, i, strings.Repeat(`"",`, 20_000))
		w.add(r)
		r = w.request(batchapi.AnthropicMessages, "bytes", fmt.Sprint(i), day)
		r.Body = []byte(strings.Replace(string(r.Body), "secret", strings.Repeat("long ", 12_000), 1))
		w.add(r)
	}
	w.start()
	w.sent(4)
	_, books := w.finish(time.Hour)
	assert.Len(t, books.Batches, 4)
}

func TestTheQueuesLimitIsLearned(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{fake: fakebatch.Config{QueueTokens: 4000, QueueRequests: 50, Takes: 3 * step}})
		w.submit(e, "a", "r", 250, day)
		w.start()
		results, books := w.finish(step)
		w.allInTime(results)
		assert.Empty(t, books.Live)
		assert.Positive(t, books.Full)
		t.Logf("%d batches were refused and %d taken, by %v", books.Full, len(books.Batches), w.clock.Now())
		assert.Less(t, books.Full, 20)
	})
}

func TestARequestLargerThanTheQueueRunsLive(t *testing.T) {
	w := newWorld(t, setup{config: func(c *batchapi.Config) { c.QueueTokens = map[string]int64{"m": 10} }})
	w.submit(batchapi.OpenAIChat, "a", "r", 1, day)
	w.start()
	w.until("it is delivered", w.empty)
	assert.True(t, w.delivered()["a/r-0"].Live)
}

// onceEach gives each kind of request to the batch APIs each of the faults, once.
func onceEach(faults ...fakebatch.Fault) func(*http.Request) fakebatch.Fault {
	var mu sync.Mutex
	count := map[string]int{}
	return func(r *http.Request) fakebatch.Fault {
		mu.Lock()
		defer mu.Unlock()
		kind := r.Method + digits.ReplaceAllString(r.URL.Path, "")
		if count[kind]++; count[kind] > len(faults) {
			return fakebatch.None
		}
		return faults[count[kind]-1]
	}
}

func TestLostRequestsAndRepliesAreNotPaidTwice(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{
			fake:   fakebatch.Config{Fault: onceEach(fakebatch.LoseReply, fakebatch.LoseRequest, fakebatch.CutReply, fakebatch.LoseReply)},
			config: func(c *batchapi.Config) { c.MaxLines = 4 },
		})
		w.submit(e, "a", "r", 28, day)
		w.start()
		results, books := w.finish(step)
		w.allInTime(results)
		assert.Len(t, books.Billed, 28)
		assert.Len(t, books.Batches, 7)
		assert.NotEmpty(t, w.reported())
	})
}

func TestAnotherProgramsBatchIsLeftAlone(t *testing.T) {
	var creates atomic.Int32
	w := newWorld(t, setup{fake: fakebatch.Config{Fault: func(r *http.Request) fakebatch.Fault {
		if r.Method == http.MethodPost && creates.Add(1) == 2 {
			return fakebatch.LoseRequest
		}
		return fakebatch.None
	}}})
	_, err := w.config.Anthropic.Messages.Batches.New(t.Context(), anthropic.MessageBatchNewParams{
		Requests: []anthropic.MessageBatchNewParamsRequest{{CustomID: "theirs", Params: anthropic.MessageBatchNewParamsRequestParams{Model: "m", MaxTokens: 1}}},
	})
	require.NoError(t, err)
	w.submit(batchapi.AnthropicMessages, "a", "r", 1, day)
	w.start()
	w.until("the create is lost", func() bool { return len(w.reported()) > 0 })
	w.pass(step, w.empty)
	assert.Contains(t, string(w.delivered()["a/r-0"].Body), "a/r-0")
	books := w.fake.Books()
	assert.Equal(t, [3]int{1, 1, 0}, [3]int{books.Billed["a/r-0"], books.Kept, books.Cancelled})
}

func TestALostReplyIsChargedItsEstimateAndNotSentAgain(t *testing.T) {
	w := newWorld(t, setup{fake: fakebatch.Config{Fault: func(r *http.Request) fakebatch.Fault {
		switch {
		case strings.HasSuffix(r.URL.Path, "/results"):
			return fakebatch.CutReply
		case strings.HasSuffix(r.URL.Path, "/completions"):
			return fakebatch.LoseReply
		}
		return fakebatch.None
	}}})
	w.submit(batchapi.OpenAIChat, "live", "r", 1, time.Hour)
	w.submit(batchapi.AnthropicMessages, "batch", "r", 1, day)
	w.start()
	w.sent(1)
	w.until("the live call ends", func() bool { return len(w.delivered()) == 1 })
	w.pass(6*time.Hour, w.empty)
	books := w.fake.Books()
	for _, tenant := range []string{"live", "batch"} {
		assert.ErrorIs(t, w.delivered()[tenant+"/r-0"].Err, batchapi.ErrReplyLost)
		assert.Equal(t, 1, books.Billed[tenant+"/r-0"])
		assert.EqualValues(t, 1, w.spent(tenant).Estimated)
		assert.GreaterOrEqual(t, int64(w.spent(tenant).Cost), books.Paid[tenant])
	}
}

func TestCancel(t *testing.T) {
	forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
		w := newWorld(t, setup{plans: map[string]scheduler.Plan{"a": capped(spendcap.Dollar)}})
		w.submit(e, "a", "r", 21, day)
		w.submit(e, "b", "r", 4, day)
		for id, want := range map[string]bool{"r-0": true, "unknown": false} {
			found, err := w.Cancel(t.Context(), "a", id)
			require.NoError(t, err)
			assert.Equal(t, want, found)
		}
		status, err := w.Status(t.Context(), "a")
		require.NoError(t, err)
		assert.Equal(t, batchapi.Status{Waiting: 20, Undelivered: 1, WaitingFor: scheduler.ReasonProviderQuota}, status)
		w.start()
		w.sent(1)
		w.clock.Add(30 * time.Minute)
		n, err := w.CancelAll(t.Context(), "a")
		require.NoError(t, err)
		assert.Equal(t, 20, n)

		results, books := w.finish(step)
		assert.Equal(t, 1, books.Cancelled)
		assert.InDelta(t, 14, len(books.Billed), 2, "what had finished is paid for and delivered")
		for label, r := range results {
			if r.Err != nil {
				assert.ErrorIs(t, r.Err, scheduler.ErrCancelled)
				assert.Equal(t, "a", r.Tenant, label)
			}
		}
	})
}

func TestAFailingHandlerIsGivenTheOutcomeAgain(t *testing.T) {
	var calls atomic.Int32
	w := newWorld(t, setup{config: func(c *batchapi.Config) {
		record := c.Handler
		c.Handler = func(ctx context.Context, r batchapi.Result) error {
			switch calls.Add(1) {
			case 1:
				return errors.New("a secret")
			case 2:
				panic("a secret")
			}
			return record(ctx, r)
		}
	}})
	w.submit(batchapi.OpenAIChat, "a", "r", 1, time.Hour)
	w.start()
	w.until("it is delivered", w.empty)
	w.finish(step)
	assert.Len(t, w.reported(), 2)
}

func TestWorkOutlastsARestartOfTheDatabase(t *testing.T) {
	w := newWorld(t, setup{})
	w.submit(batchapi.OpenAIChat, "a", "r", 5, day)
	w.start()
	w.sent(1)
	server.Stop()
	w.until("the outage is noticed", func() bool { return len(w.reported()) > 0 })
	require.NoError(t, server.Start())
	w.pool.Reset()
	results, _ := w.finish(time.Hour)
	w.allInTime(results)
}
