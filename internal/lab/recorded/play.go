package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

const tenant = "recorded"

// An exchange is one request, its reply and what it should cost.
type exchange struct {
	Method         string            `json:"method"`
	URL            string            `json:"url"`
	RequestHeaders map[string]string `json:"request_headers"`
	RequestBody    string            `json:"request_body"`
	Status         int               `json:"status"`
	ReplyHeaders   map[string]string `json:"response_headers"`
	ReplyText      string            `json:"response_body"`
	ReplyBytes     []byte            `json:"response_body_base64"`
	Shortened      []string          `json:"shortened"`
	Want           struct {
		Provider  string `json:"provider"`
		Model     string `json:"request_model"`
		Billable  bool   `json:"billable"`
		PriceFrom string `json:"price_key_from"`
		Listed    *int64 `json:"want_cost_nano_usd"`
		Stated    *int64 `json:"stated_cost_nano_usd"`
	} `json:"want"`

	number int
}

func (x *exchange) bill() (spendcap.Money, bool) {
	if bill := cmp.Or(x.Want.Stated, x.Want.Listed); bill != nil && x.Want.Billable {
		return spendcap.Money(*bill), true
	}
	return 0, false
}

func header(values map[string]string) http.Header {
	h := http.Header{}
	for name, value := range values {
		h.Set(name, value)
	}
	return h
}

// A player makes an exchange's call, and stands in for its provider.
type player struct {
	*exchange
	scheduler *scheduler.Scheduler

	sent    int
	held    spendcap.Money // while the provider had the last request
	charged spendcap.Money
	marked  bool
}

// play repeats the call until it is refused, at most so many times. A limit of 0 is no cap.
func play(x *exchange, prices spendcap.Prices, limit spendcap.Money, times int) (p *player, err error) {
	p = &player{exchange: x}
	var plan scheduler.Plan
	if limit > 0 {
		plan.Budgets = []spendcap.Budget{{Cap: limit}}
	}
	p.scheduler, err = scheduler.New(scheduler.Config{
		Prices: prices, Retry: scheduler.Retry{Attempts: 1},
		Plan: func(context.Context, string) (scheduler.Plan, error) { return plan, nil },
		OnRecord: func(_ context.Context, r spendcap.Record) {
			p.charged, p.marked = p.charged+r.Cost, p.marked || r.Estimated || r.Unpriced
		},
	})
	if err != nil {
		return nil, err
	}
	for i := 0; i < times && p.sent == i && err == nil; i++ {
		err = p.call()
	}
	return p, errors.Join(err, p.scheduler.Close(context.Background()))
}

func (p *player) call() error {
	req, err := http.NewRequestWithContext(transport.WithTenant(context.Background(), tenant), p.Method, p.URL, strings.NewReader(p.RequestBody))
	if err != nil {
		return err
	}
	req.Header = header(p.RequestHeaders)
	resp, err := transport.New(p.scheduler, p).RoundTrip(req)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		err = errors.Join(err, resp.Body.Close())
	}
	if _, refused := errors.AsType[*scheduler.Refusal](err); refused {
		return nil
	}
	if err == nil && !bytes.Equal(body, p.reply()) {
		return errors.New("the reply's body was changed")
	}
	return err
}

func (x *exchange) reply() []byte { return append([]byte(x.ReplyText), x.ReplyBytes...) }

func (p *player) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		body, _ = io.ReadAll(req.Body) // a short one fails below
	}
	if string(body) != p.RequestBody {
		return nil, errors.New("the request's body was changed")
	}
	status, err := p.scheduler.Tenant(req.Context(), tenant)
	if err != nil {
		return nil, err
	}
	for _, budget := range status.Budgets {
		p.held = budget.Held
	}
	p.sent++
	return &http.Response{StatusCode: p.Status, Header: header(p.ReplyHeaders), Body: io.NopCloser(bytes.NewReader(p.reply()))}, nil
}
