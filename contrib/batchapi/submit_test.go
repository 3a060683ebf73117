package batchapi_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/contrib/batchapi"
	"github.com/llmsched/llmsched/scheduler"
)

func TestSubmitNamesWhatIsWrong(t *testing.T) {
	w := newWorld(t, setup{config: func(c *batchapi.Config) { c.MaxBytes, c.Anthropic = 1<<18, nil }})
	type change = func(*batchapi.Request)
	body := func(text string) change { return func(r *batchapi.Request) { r.Body = []byte(text) } }
	for want, spoil := range map[string]change{
		"Body is not JSON: it goes wrong at byte 15": body(`{"model":"m", secret}`),
		"Body is not JSON: it goes wrong at byte 0":  body(``),
		"Body is not JSON: it is not UTF-8":          body("{\"model\":\"m\",\"input\":\"\xff\"}"),
		"Body is not a JSON object":                  body(`null`),
		`Body names no "model"`:                      body(`{"Model":"m"}`),
		"model is empty":                             body(`{"model":""}`),
		"model is not UTF-8 without NUL":             body(`{"model":"m\u0000"}`),
		`Body asks for "stream"`:                     body(`{"model":"m", "stream" : true}`),
		`Body asks for "background"`:                 body(`{"model":"m","background":true}`),
		"too large: Request.Body has 262144 bytes":   body(strings.Repeat(" ", 1<<18)),
		"too large: Request.Body has 50001 inputs": func(r *batchapi.Request) {
			r.Endpoint, r.Body = batchapi.OpenAIEmbeddings, []byte(`{"model":"m","input":[`+strings.Repeat(`"",`, 50_000)+`""]}`)
		},
		"Tenant is empty":                 func(r *batchapi.Request) { r.Tenant = "" },
		"ID has 513 bytes":                func(r *batchapi.Request) { r.ID = strings.Repeat("x", 513) },
		`Tags["k"] must be`:               func(r *batchapi.Request) { r.Tags = map[string]string{"k": "\x00"} },
		`Endpoint "/v1/messages" is none`: func(r *batchapi.Request) { r.Endpoint = "/v1/messages" },
		"no client for anthropic":         func(r *batchapi.Request) { r.Endpoint = batchapi.AnthropicMessages },
		"Deadline is not set":             func(r *batchapi.Request) { r.Deadline = time.Time{} },
		"Deadline has passed":             func(r *batchapi.Request) { r.Deadline = w.clock.Now() },
		"needs more than 30m0s":           func(r *batchapi.Request) { r.BatchOnly, r.Deadline = true, w.clock.Now().Add(time.Minute) },
	} {
		r := w.request(batchapi.OpenAIChat, "a", "r", day)
		spoil(&r)
		err := w.Submit(t.Context(), r)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
		if strings.HasPrefix(want, "too large") {
			assert.ErrorIs(t, err, scheduler.ErrTooLarge)
		} else {
			assert.ErrorIs(t, err, scheduler.ErrInvalidCall)
		}
	}
	assert.True(t, w.empty())
}

func TestSubmitTx(t *testing.T) {
	w, ctx := newWorld(t, setup{}), t.Context()
	r := w.request(batchapi.OpenAIChat, `'); DROP TABLE {schema} --`, "é 1", day)
	r.Tags = map[string]string{"job": "nightly"}
	tx, err := w.pool.Begin(ctx)
	require.NoError(t, err)
	require.NoError(t, w.SubmitTx(ctx, tx, r))
	assert.ErrorIs(t, w.SubmitTx(ctx, tx, r), batchapi.ErrDuplicate)
	r.ID = "other"
	require.NoError(t, w.SubmitTx(ctx, tx, r), "the transaction is unharmed")
	require.NoError(t, tx.Rollback(ctx))
	assert.True(t, w.empty())

	r.ID = "é 1"
	w.add(r)
	w.start()
	w.sent(1)
	w.finish(time.Hour)
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	w := newWorld(t, setup{})
	storeless, err := scheduler.New(scheduler.Config{})
	require.NoError(t, err)
	for want, spoil := range map[string]func(*batchapi.Config){
		"Config.Pool":          func(c *batchapi.Config) { c.Pool = nil },
		"no Stores.Budgets":    func(c *batchapi.Config) { c.Scheduler = storeless },
		"both nil":             func(c *batchapi.Config) { c.OpenAI, c.Anthropic = nil, nil },
		"Config.Schema \"a;\"": func(c *batchapi.Config) { c.Schema = "a;" },
		"holds other tables":   func(c *batchapi.Config) { c.Schema = "public" },
		"Config.Margin":        func(c *batchapi.Config) { c.Margin = -1 },
		"Config.Poll":          func(c *batchapi.Config) { c.Poll = time.Hour },
		"Config.MaxLines":      func(c *batchapi.Config) { c.MaxLines = 50_001 },
		"Config.MaxBytes":      func(c *batchapi.Config) { c.MaxBytes = 1 << 30 },
		"Config.QueueTokens":   func(c *batchapi.Config) { c.QueueTokens = map[string]int64{"m": -1} },
	} {
		config := w.config
		spoil(&config)
		_, err := batchapi.New(t.Context(), config)
		assert.ErrorContains(t, err, want)
	}

	_, err = w.pool.Exec(t.Context(), `INSERT INTO llmsched_batch.llmsched_batch_version VALUES (1000)`)
	require.NoError(t, err)
	_, err = batchapi.New(t.Context(), w.config)
	assert.ErrorIs(t, err, batchapi.ErrNewerFormat)
	assert.ErrorIs(t, w.Run(t.Context()), batchapi.ErrNewerFormat)
}

func TestWorkStoredByVersion1IsFinished(t *testing.T) {
	w := newWorld(t, setup{config: func(c *batchapi.Config) {
		script := []byte("CREATE SCHEMA {schema};")
		for _, name := range []string{"migrations/001.sql", "testdata/v1.sql"} {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			script = append(script, text...)
		}
		_, err := c.Pool.Exec(t.Context(), strings.ReplaceAll(string(script), "{schema}", "llmsched_batch"))
		require.NoError(t, err)
	}})
	w.start()
	w.pass(time.Hour, w.empty)
	results := w.delivered()
	assert.Contains(t, string(results["a/waiting"].Body), "a/waiting")
	assert.JSONEq(t, `{"id":"msg_1"}`, string(results["a/replied"].Body))
	assert.Equal(t, &scheduler.Failure{Status: 400, Code: "invalid_request_error"}, results["a/failed"].Err)
	assert.ErrorIs(t, results["a/expired"].Err, scheduler.ErrExpired)
	assert.ErrorIs(t, results["a/expired"].Err, scheduler.ErrBudgetExceeded)
}
