package sdktest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const (
	tenant       = "acme"
	brokeTenant  = "broke" // has a cap of 0
	primaryKey   = "primary-key"
	backupKey    = "backup-key"
	backupModel  = "backup-model" // costs a third as much
	backupRoute  = "backup"
	requestLimit = 10_000
	tokenLimit   = 10_000_000
	attempts     = 4 // the scheduler's default
	retryAfter   = 50 * time.Millisecond
	patience     = 30 * time.Second
)

// Each kind of token has a count and a price of its own, so that no mix-up cancels out.
var (
	usage       = fake.Usage{Input: 211, CacheRead: 1024, CacheWrite: 300, Output: 57, Reasoning: 17}
	price       = fake.Price{Input: 3e9, CacheRead: 0.3e9, CacheWrite: 3.75e9, Output: 15e9}
	backupPrice = fake.Price{Input: 1e9, CacheRead: 0.1e9, CacheWrite: 1.25e9, Output: 5e9}
)

// provider is a fake and its server.
type provider struct {
	*fake.Provider
	server *httptest.Server
}

// rig is an SDK over a scheduler with one slot, so that a leaked slot stops the next call.
type rig struct {
	*testing.T
	sdk             SDK
	streamed        bool
	ctx             context.Context
	primary, backup provider
	scheduler       *scheduler.Scheduler
	client          Client

	fromSDK atomic.Int64 // requests that the SDK gave the transport
	sent    atomic.Int64 // requests that the transport passed on
	strays  atomic.Int64

	mu      sync.Mutex
	records []spendcap.Record
}

func newRig(t *testing.T, sdk SDK, streamed bool) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	r := &rig{T: t, sdk: sdk, streamed: streamed}
	// Batch calls wait out a pause however slow the machine is.
	r.ctx = transport.WithPriority(transport.WithTenant(ctx, tenant), scheduler.Batch)
	r.primary, r.backup = r.serve(primaryKey), r.serve(backupKey)

	var err error
	r.scheduler, err = scheduler.New(r.config())
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, r.scheduler.Close(ctx))
	})
	r.dial()
	return r
}

func (r *rig) serve(key string) provider {
	p := fake.New(fake.Config{
		Key: key, RetryAfter: retryAfter, Prices: map[string]fake.Price{r.sdk.Model: price, backupModel: backupPrice},
		Limits: fake.Limits{Requests: requestLimit, Tokens: tokenLimit},
	})
	server := httptest.NewUnstartedServer(p)
	if r.sdk.TLS {
		server.StartTLS()
	} else {
		server.Start()
	}
	r.Cleanup(server.Close)
	return provider{p, server}
}

func (r *rig) config() scheduler.Config {
	return scheduler.Config{
		MaxInFlight: 1,
		Retry:       scheduler.Retry{Backoff: time.Millisecond},
		Prices:      spendcap.Prices{r.sdk.Model: ours(price), backupModel: ours(backupPrice)},
		Plan: func(_ context.Context, name string) (scheduler.Plan, error) {
			if name == brokeTenant {
				return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 0}}}, nil
			}
			return scheduler.Plan{Budgets: []spendcap.Budget{{Cap: 100 * spendcap.Dollar}}}, nil
		},
		OnRecord: func(_ context.Context, record spendcap.Record) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.records = append(r.records, record)
		},
	}
}

func ours(p fake.Price) spendcap.Price {
	return spendcap.Price{
		Input: spendcap.Money(p.Input), Output: spendcap.Money(p.Output),
		CacheRead: spendcap.Money(p.CacheRead), CacheWrite: spendcap.Money(p.CacheWrite),
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// dial gives the SDK a transport with these options, and counts the requests above and below it.
func (r *rig) dial(options ...transport.Option) {
	metered := transport.New(r.scheduler, roundTripper(r.send), options...)
	counted := roundTripper(func(req *http.Request) (*http.Response, error) {
		r.fromSDK.Add(1)
		return metered.RoundTrip(req)
	})
	var err error
	r.client, err = r.sdk.Dial(Endpoint{HTTP: &http.Client{Transport: counted}, URL: r.primary.server.URL, Key: primaryKey})
	require.NoError(r, err)
}

// send reaches the two fakes and nothing else.
func (r *rig) send(req *http.Request) (*http.Response, error) {
	r.sent.Add(1)
	for _, p := range []provider{r.primary, r.backup} {
		if req.URL.Host == p.server.Listener.Addr().String() {
			return p.server.Client().Transport.RoundTrip(req)
		}
	}
	r.strays.Add(1)
	return nil, fmt.Errorf("%s is not a fake provider", req.URL.Host)
}

// call makes one whole call, streamed or not as the rig is.
func (r *rig) call(ctx context.Context, prompt string) (string, error) {
	if !r.streamed {
		return r.client.Ask(ctx, prompt)
	}
	var text strings.Builder
	err := r.client.Stream(ctx, prompt, func(piece string) bool {
		text.WriteString(piece)
		return true
	})
	return text.String(), err
}

// succeed makes a call, and checks that the whole reply arrives.
func (r *rig) succeed(ctx context.Context) {
	r.Helper()
	text, err := r.call(ctx, fake.Prompt(usage))
	require.NoError(r, err)
	if !r.sdk.NoOutput {
		require.Equal(r, fake.Text(usage.Output-usage.Reasoning), text)
	}
}

func (r *rig) fail(ctx context.Context) error {
	r.Helper()
	_, err := r.call(ctx, fake.Prompt(usage))
	require.Error(r, err)
	return err
}

// settled waits for exactly n usage records. Some SDKs close a stream on a goroutine of their own.
func (r *rig) settled(n int) []spendcap.Record {
	r.Helper()
	var records []spendcap.Record
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		r.mu.Lock()
		defer r.mu.Unlock()
		records = slices.Clone(r.records)
		assert.Len(t, records, n)
	}, patience/3, time.Millisecond)
	return records
}

func (r *rig) spent() int64 {
	r.Helper()
	spent, err := r.scheduler.Spent(r.ctx, tenant)
	require.NoError(r, err)
	return int64(spent)
}

// requireOneRetryLayer checks that the provider saw only the transport's retries.
func (r *rig) requireOneRetryLayer(calls, requests int) {
	r.Helper()
	if !r.sdk.Repeats || r.primary.Count(http.StatusOK) == len(r.primary.Log()) {
		require.Equal(r, int64(calls), r.fromSDK.Load(), "requests from the SDK")
	}
	require.Equal(r, int64(requests), r.sent.Load(), "requests to the provider")
}

// requireBillsAgree checks that each request has a record, and that spend equals the providers' bills.
func (r *rig) requireBillsAgree() []spendcap.Record {
	r.Helper()
	records := r.settled(int(r.sent.Load()))
	require.Equal(r, r.primary.Bill()+r.backup.Bill(), r.spent())
	return records
}

func billed(entry fake.Entry) spendcap.Usage {
	u := entry.Usage
	return spendcap.Usage{Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output}
}
