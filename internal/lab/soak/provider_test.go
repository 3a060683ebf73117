package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const retryAfter = time.Second

func modelNamed(name string) int { return slices.Index(models[:], name) }

// answer returns what the provider says to a call, and what the call used.
func (w *world) answer(c *call, model int) (status int, h http.Header, used spendcap.Usage) {
	h = http.Header{}
	if c.random.IntN(2) == 0 && !w.rush {
		limit := 200 * w.callers
		h.Set("X-Ratelimit-Limit-Requests", strconv.Itoa(limit))
		h.Set("X-Ratelimit-Remaining-Requests", strconv.Itoa(limit/2+c.random.IntN(limit/2)))
		h.Set("X-Ratelimit-Reset-Requests", "20s")
	}
	switch weather(w.weather[model].Load()) {
	case storm:
		h.Set("Retry-After", strconv.Itoa(int(retryAfter.Seconds())))
		return http.StatusTooManyRequests, h, used
	case outage:
		return http.StatusServiceUnavailable, h, used
	case unpaid:
		return http.StatusPaymentRequired, h, used
	}
	if c.tenant.sloppy() && c.random.IntN(3) == 0 {
		return http.StatusBadRequest, h, used
	}
	used = spendcap.Usage{Input: c.Input, Output: c.random.Int64N(c.MaxOutput + 1)}
	if !c.tenant.capped() {
		used.Input = 1 + c.random.Int64N(2*c.Input) // output for no input is not believed
	}
	return http.StatusOK, h, used
}

// send makes one attempt under a permit, and enters what it should cost.
func (w *world) send(c *call, p *scheduler.Permit) error {
	ctx, model := p.Context(), modelNamed(p.Model())
	w.ledger.attempt(c, model)
	defer w.ledger.occupy(ctx, c, model)()

	if !w.rush {
		pause(c.random, 200*time.Millisecond)
	}
	if err := ctx.Err(); err != nil && c.random.IntN(2) == 0 {
		w.ledger.chargeEstimate(c, model)
		return err
	}
	status, h, used := w.answer(c, model)
	if c.random.IntN(4) > 0 {
		now := w.clock.Now()
		p.Observe(status, h)
		if status == http.StatusTooManyRequests && ctx.Err() == nil {
			w.ledger.pause(model, now, retryAfter)
		}
	}
	switch luck := c.random.IntN(10); {
	case status != http.StatusOK:
		return &scheduler.Failure{Status: status}
	case luck == 0:
		w.ledger.chargeEstimate(c, model)
	case luck == 1 && c.tenant.sloppy():
		w.ledger.chargeEstimate(c, model)
		return errors.New("nobody knows what went wrong")
	default:
		p.Report(used)
		w.ledger.charge(c, model, used)
		if luck == 2 && !c.tenant.capped() {
			p.AddBill(spendcap.FixedCost(7 * perToken))
			w.ledger.chargeCost(c, 7*perToken)
		}
	}
	return nil
}

func (w *world) sendOrPanic(c *call, p *scheduler.Permit) error {
	if model := modelNamed(p.Model()); c.tenant.sloppy() && c.random.IntN(20) == 0 {
		w.ledger.attempt(c, model)
		w.ledger.chargeEstimate(c, model)
		panic(mischief)
	}
	return w.send(c, p)
}

type callKey struct{}

// post makes a call through the transport. The ledger cannot know the transport's
// estimate, so this is for calls that will not be charged it.
func (w *world) post(ctx context.Context, c *call) {
	if c.tenant.capped() || c.tenant.sloppy() || w.shadow {
		w.do(ctx, c)
		return
	}
	c.setOwnKey(c.OwnKey && c.tenant < regulars) // each key has routes, of which there may be only so many
	ctx = context.WithValue(context.WithoutCancel(ctx), callKey{}, c)
	ctx = transport.WithPriority(transport.WithTenant(ctx, c.Tenant), c.Priority)
	ctx = transport.WithMaxWait(transport.WithFallbacks(ctx, c.Fallbacks...), c.MaxWait)
	ctx = transport.WithBudgets(transport.WithAffinity(transport.WithUser(ctx, c.User), c.Affinity), c.Budgets...)
	if c.WaitForLimit {
		ctx = transport.WithWaitForLimit(ctx)
	}
	req, via := chatRequest(ctx, c.Model, c.MaxOutput), w.transport
	if c.OwnKey {
		via = w.ownKeys
		req.Header.Set("Authorization", c.tenant.key())
	}
	resp, err := via.Client().Do(req)
	if err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
		err = errors.Join(err, resp.Body.Close())
	}
	w.ledger.end(c, err)
}

func chatRequest(ctx context.Context, model string, maxOutput int64) *http.Request {
	body := fmt.Sprintf(`{"model":%q,"max_tokens":%d,"messages":[{"role":"user","content":"hello"}]}`, model, maxOutput)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://provider.test/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	return req
}

// quote prices a request and its reply, and sends nothing.
func (w *world) quote(model string) {
	used := spendcap.Usage{Input: 9, Output: 3}
	call, bill, err := w.transport.Quote(chatRequest(w.t.Context(), model, 50))
	if err != nil || call.Model != model || bill([]byte(usageReply(used))).Usage() != used {
		w.ledger.faultf("Quote of %s gave %+v, %v", model, call, err)
	}
}

// provider answers the transport, with no network.
type provider struct{ *world }

func (p provider) RoundTrip(req *http.Request) (*http.Response, error) {
	model, err := askedModel(req)
	if err != nil {
		return nil, err
	}
	c, _ := req.Context().Value(callKey{}).(*call)
	p.ledger.attempt(c, model)
	defer p.ledger.occupy(req.Context(), c, model)()

	pause(c.random, 200*time.Millisecond)
	status, h, used := p.answer(c, model)
	if status == http.StatusOK {
		p.ledger.charge(c, model, used)
	}
	return reply(status, h, used), nil
}

func askedModel(req *http.Request) (int, error) {
	defer req.Body.Close()
	var asked struct{ Model string }
	err := json.NewDecoder(req.Body).Decode(&asked)
	return modelNamed(asked.Model), err
}

func reply(status int, h http.Header, used spendcap.Usage) *http.Response {
	body := `{"error":{"message":"no"}}`
	if status == http.StatusOK {
		body = usageReply(used)
	}
	return &http.Response{StatusCode: status, Header: h, Body: io.NopCloser(strings.NewReader(body)), ContentLength: -1}
}

func usageReply(used spendcap.Usage) string {
	return fmt.Sprintf(`{"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, used.Input, used.Output)
}
