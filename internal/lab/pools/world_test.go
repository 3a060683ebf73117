package pools

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	fake "github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

// limits are the keys' tokens a minute. The scheduler is told none of them.
var limits = [...]int64{200_000, 400_000, 900_000}

const (
	totalLimit = 1_500_000
	meanTokens = 2750 // of a call
	warmUp     = 2 * time.Minute
)

// world is three keys, and a client that reaches them in one of two ways.
type world struct {
	keys       [len(limits)]*fake.Provider
	client     *http.Client
	start, end time.Time // of the measured time
	hung       atomic.Pointer[fake.Provider]
	turn       atomic.Int64
	calls      sync.WaitGroup
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newWorld(t *testing.T, pooled bool, ranks [len(limits)]int) *world {
	w := &world{start: time.Now().Add(warmUp)}
	w.end = w.start.Add(duration())
	var pool scheduler.Route
	var options []transport.Option
	for i, limit := range limits {
		name := strconv.Itoa(i)
		w.keys[i] = fake.New(fake.Config{Limits: fake.Limits{Tokens: limit}, Latency: 500 * time.Millisecond, PerToken: 10 * time.Millisecond})
		pool.Members = append(pool.Members, scheduler.Member{Route: name, Rank: ranks[i]})
		options = append(options, transport.Route(name, transport.Endpoint{BaseURL: "http://" + name}))
	}
	if w.client = (&http.Client{Transport: roundTripper(w.roundRobin)}); !pooled {
		return w
	}
	s, err := scheduler.New(scheduler.Config{
		Routes: map[string]scheduler.Route{"m": pool},
		Plan: func(_ context.Context, tenant string) (scheduler.Plan, error) {
			weight, _ := strconv.ParseFloat(tenant, 64)
			return scheduler.Plan{Weight: weight}, nil
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close(context.Background())) })
	w.client = transport.New(s, roundTripper(func(req *http.Request) (*http.Response, error) {
		key, _ := strconv.Atoi(req.URL.Host)
		return w.send(key, req)
	}), options...).Client()
	return w
}

func (w *world) send(key int, req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	if w.hung.Load() == w.keys[key] {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("Key", strconv.Itoa(key))
	w.keys[key].ServeHTTP(reply, req)
	return reply.Result(), req.Context().Err()
}

// roundRobin tries the next key for each attempt, and backs off once all have said no.
func (w *world) roundRobin(req *http.Request) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		again := req.Clone(req.Context())
		again.Body, _ = req.GetBody() // it is in memory
		resp, err := w.send(int(w.turn.Add(1))%len(limits), again)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests {
			return resp, err
		}
		if _ = resp.Body.Close(); attempt%len(limits) == 0 {
			<-time.After(min(500*time.Millisecond<<min(attempt/len(limits), 5), 8*time.Second))
		}
	}
}

// call returns the key that served a call and its tokens, or -1 and 0.
func (w *world) call(ctx context.Context, tenant string, random *rand.Rand) (key int, tokens int64) {
	u := fake.Usage{Input: 1000 + random.Int64N(3000), Output: 50 + random.Int64N(400)}
	body := fmt.Sprintf(`{"model":"m","max_tokens":500,"messages":[{"role":"user","content":%q}]}`, fake.Prompt(u))
	req, _ := http.NewRequestWithContext(transport.WithTenant(ctx, cmp.Or(tenant, "1")), http.MethodPost, "http://pool/v1/chat/completions", strings.NewReader(body))
	resp, err := w.client.Do(req)
	if err != nil {
		return -1, 0
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusOK {
		return -1, 0
	}
	key, _ = strconv.Atoi(resp.Header.Get("Key"))
	return key, u.Input + u.Output
}

// arrive starts work at random moments, at this mean gap, until the end. It waits for all of it.
func (w *world) arrive(gap time.Duration, work func(n int, random *rand.Rand)) {
	arrivals := rand.New(rand.NewPCG(1, 0))
	for n := 0; time.Now().Before(w.end); n++ {
		w.calls.Go(func() { work(n, rand.New(rand.NewPCG(2, uint64(n)))) })
		<-time.After(time.Duration(arrivals.ExpFloat64() * float64(gap)))
	}
	w.calls.Wait()
}

func (w *world) measures(at time.Time) bool { return !at.Before(w.start) && at.Before(w.end) }

// score returns the share of each key's quota that was used, and of all requests that drew a 429.
func (w *world) score() (used [len(limits)]float64, turnedAway float64) {
	var requests float64
	for i, key := range w.keys {
		for _, e := range key.Log() {
			if !w.measures(e.At) {
				continue
			}
			used[i] += float64(e.Usage.Input+e.Usage.Output) / float64(limits[i]) / duration().Minutes()
			if requests++; e.Status == http.StatusTooManyRequests {
				turnedAway++
			}
		}
	}
	return used, turnedAway / requests
}
