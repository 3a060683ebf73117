package limiters

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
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
	random        *Random
}

// fleet is the replicas of a service. It counts the requests that leave them.
type fleet struct {
	Target
	clients        []*http.Client
	schedulers     []*scheduler.Scheduler
	sent, rejected atomic.Int64
}

func (t Target) start() (*fleet, error) {
	f := &fleet{Target: t}
	for range max(t.Replicas, 1) {
		if t.Backoff {
			f.clients = append(f.clients, &http.Client{Transport: backoff{f}, Timeout: 10 * time.Minute})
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
	ctx = transport.WithTenant(context.WithValue(ctx, randomKey{}, call.random), call.Tenant)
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
type backoff struct{ base http.RoundTripper }

func (b backoff) RoundTrip(req *http.Request) (*http.Response, error) {
	for attempt := 0; ; attempt++ {
		resp, err := b.base.RoundTrip(req)
		if err != nil || !turnedAway(resp) || attempt == 2 {
			return resp, err
		}
		_ = resp.Body.Close() // the status says it all
		pause := RandomOf(req.Context()).Duration(375*time.Millisecond, 500*time.Millisecond) << attempt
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
