package limiters

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

// Target is where calls go, and what stands in front of it.
type Target struct {
	URL  string
	Base http.RoundTripper
	// Replicas is the number of schedulers, which share nothing. 0 means 1.
	Replicas int
	Config   scheduler.Config
	// Backoff puts an SDK's retries in the scheduler's place.
	Backoff bool
}

// Call is one chat completion.
type Call struct {
	Tenant        string
	Batch, Stream bool
	Input, Output int
}

// fleet is the replicas of a service. It counts the requests that leave them.
type fleet struct {
	Target
	clients        []*http.Client
	schedulers     []*scheduler.Scheduler
	sent, rejected atomic.Int64
}

func (t Target) start(random *Random) (*fleet, error) {
	f := &fleet{Target: t}
	for range max(t.Replicas, 1) {
		if t.Backoff {
			f.clients = append(f.clients, &http.Client{Transport: backoff{f, random}, Timeout: 10 * time.Minute})
			continue
		}
		s, err := scheduler.New(t.Config)
		if err != nil {
			return nil, err
		}
		f.schedulers, f.clients = append(f.schedulers, s), append(f.clients, transport.New(s, f).Client())
	}
	return f, nil
}

func (f *fleet) close() error {
	for _, s := range f.schedulers {
		if err := s.Close(context.Background()); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := f.Base.RoundTrip(req)
	if err == nil {
		f.sent.Add(1)
		if turnedAway(resp) {
			f.rejected.Add(1)
		}
	}
	return resp, err
}

func turnedAway(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable
}

// do makes a call from a replica and reads its whole reply.
func (f *fleet) do(ctx context.Context, replica int, call Call) error {
	ctx = transport.WithTenant(ctx, call.Tenant)
	if call.Batch {
		ctx = transport.WithPriority(ctx, scheduler.Batch)
	}
	body := fmt.Sprintf(`{"model":"model","max_tokens":%d,"stream":%t,"messages":[{"role":"user","content":"%s"}]}`,
		call.Output, call.Stream, strings.Repeat("one ", call.Input))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.URL+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := f.clients[replica%len(f.clients)].Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d", resp.StatusCode)
	}
	return err
}

// backoff sends at once and retries twice, after Retry-After or a jittered pause.
type backoff struct {
	base   http.RoundTripper
	random *Random
}

func (b backoff) RoundTrip(req *http.Request) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		resp, err := b.base.RoundTrip(req)
		if err != nil || !turnedAway(resp) || attempt == 2 {
			return resp, err
		}
		_ = resp.Body.Close() // the status says it all
		pause := b.random.Duration(375*time.Millisecond, 500*time.Millisecond) << attempt
		if seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")); seconds > 0 {
			pause = time.Duration(seconds) * time.Second
		}
		if !Sleep(req.Context(), pause) {
			return nil, req.Context().Err()
		}
		req = req.Clone(req.Context())
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
}

// Sleep waits for d, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Random is a seeded source that is safe for concurrent use.
type Random struct {
	mu     sync.Mutex
	source *rand.Rand
}

// NewRandom returns one of the streams of a seed.
func NewRandom(seed, stream uint64) *Random {
	return &Random{source: rand.New(rand.NewPCG(seed, stream))}
}

// Float returns a number from 0 up to 1.
func (r *Random) Float() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.source.Float64()
}

// Int returns a number from low to high.
func (r *Random) Int(low, high int) int { return low + int(r.Float()*float64(high-low+1)) }

// Duration returns a time from low up to high.
func (r *Random) Duration(low, high time.Duration) time.Duration {
	return low + time.Duration(r.Float()*float64(high-low))
}

// arrivals starts calls at random times until the context ends.
func (r *Random) arrivals(ctx context.Context, perSecond float64, start func()) {
	for Sleep(ctx, time.Duration(-math.Log(1-r.Float())/perSecond*float64(time.Second))) {
		start()
	}
}
