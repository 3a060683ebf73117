package limiters_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llmsched/llmsched/examples/limiters"
)

// request is a call as the provider reads it.
type request struct {
	input, output int
	stream        bool
	random        *limiters.Random // for the model
}

func read(req *http.Request, random *limiters.Random) request {
	body, _ := io.ReadAll(req.Body)
	req.Body.Close()
	fields := gjson.GetManyBytes(body, "max_tokens", "stream", "messages.0.content")
	return request{input: len(fields[2].Str) / 4, output: int(fields[0].Int()), stream: fields[1].Bool(), random: random}
}

func (r request) reply() string {
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":%d}`, r.input, r.output)
	if r.stream {
		return `data: {"choices":[{"delta":{"content":"Yes."},"finish_reason":"stop"}]}` + "\n\ndata: {\"choices\":[]," + usage + "}\n\ndata: [DONE]\n\n"
	}
	return `{"choices":[{"message":{"content":"Yes."},"finish_reason":"stop"}],` + usage + "}"
}

// model takes the time that a call needs, and reports false if its context ended first.
type model func(context.Context, request) bool

// provider is a model behind a limiter, 10 to 15 ms away.
type provider struct {
	limit middleware
	model model
	late  float64 // the share of messages that take up to 200 ms longer
}

type (
	middleware func(http.Handler) http.Handler
	tokensKey  struct{}
)

func tokensOf(req *http.Request) int { return req.Context().Value(tokensKey{}).(int) }

func (p provider) travel(ctx context.Context, random *limiters.Random) bool {
	delay := random.Duration(10*time.Millisecond, 15*time.Millisecond)
	if p.late > 0 && random.Float() < p.late {
		delay += random.Duration(0, 200*time.Millisecond)
	}
	return limiters.Sleep(ctx, delay)
}

func (p provider) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, w := req.Context(), httptest.NewRecorder()
	random := limiters.RandomOf(ctx)
	call := read(req, random.Fork())
	if !p.travel(ctx, random) {
		return nil, ctx.Err()
	}
	passed := p.limit == nil
	if !passed {
		arrived := req.WithContext(context.WithValue(ctx, tokensKey{}, call.input+call.output))
		arrived.RemoteAddr = "192.0.2.1:1"
		p.limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { passed = true })).ServeHTTP(w, arrived)
	}
	resp := w.Result()
	switch {
	case passed && call.stream:
		// As with vLLM, the headers come at once, even if the call has to queue.
		body, out := io.Pipe()
		resp.Body = body
		resp.Header.Set("Content-Type", "text/event-stream")
		go func() {
			if p.model(ctx, call) && p.travel(ctx, call.random) {
				_, _ = io.WriteString(out, call.reply())
			}
			out.CloseWithError(ctx.Err())
		}()
	case passed:
		p.model(ctx, call)
		resp.Body = io.NopCloser(strings.NewReader(call.reply()))
		resp.Header.Set("Content-Type", "application/json")
	}
	if !p.travel(ctx, random) || ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return resp, nil
}

func (p provider) target(replicas int) limiters.Target {
	return limiters.Target{URL: "http://provider.invalid", Base: p, Replicas: replicas}
}

// anyTime takes 0.5 to 5 s, whatever the call.
func anyTime(ctx context.Context, r request) bool {
	return limiters.Sleep(ctx, r.random.Duration(500*time.Millisecond, 5*time.Second))
}

// byLength takes some time to the first token and 15 to 30 ms for each one.
func byLength(first time.Duration) model {
	return func(ctx context.Context, r request) bool {
		return limiters.Sleep(ctx, first+time.Duration(r.output)*r.random.Duration(fastToken, slowToken))
	}
}

// slowing makes a model three times slower after a while, whatever it is sent.
func slowing(after time.Duration, run model) model {
	from := time.Now().Add(after)
	return func(ctx context.Context, r request) bool {
		start := time.Now()
		return run(ctx, r) && (start.Before(from) || limiters.Sleep(ctx, 2*time.Since(start)))
	}
}

const fastToken, slowToken = 15 * time.Millisecond, 30 * time.Millisecond

// speed says how long a server takes for a token.
type speed string

const (
	byLoad   speed = "by load"   // 15 ms when it is empty, and 30 when it is full
	byChance speed = "by chance" // 15 to 30 ms, drawn for each call
	constant speed = "constant"
)

// queueing runs so many sequences at once, and queues the rest without bound.
func queueing(sequences int, how speed, first time.Duration) model {
	slots := make(chan struct{}, sequences)
	var running atomic.Int64
	return func(ctx context.Context, r request) bool {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return false
		}
		running.Add(1)
		defer func() { running.Add(-1); <-slots }()
		share := map[speed]float64{byChance: r.random.Float(), constant: 0.5}[how]
		const step = 50 // tokens, between two looks at the load
		for left, pause := r.output, first; left > 0; left, pause = left-step, 0 {
			if how == byLoad {
				share = float64(running.Load()) / float64(sequences)
			}
			perToken := fastToken + time.Duration(share*float64(slowToken-fastToken))
			if !limiters.Sleep(ctx, pause+time.Duration(min(left, step))*perToken) {
				return false
			}
		}
		return true
	}
}
