package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/spendcap"
)

// provider is a fake with a full quota, and a plain HTTP client for it.
type provider struct {
	fake   atomic.Pointer[fakeprovider.Provider]
	server *httptest.Server
	client *http.Client
}

func startProvider(sc scenario) *provider {
	p := &provider{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4 * sc.workers}}}
	p.renew(sc)
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.fake.Load().ServeHTTP(w, r) }))
	return p
}

// renew gives later requests to a new fake, whose log is empty.
func (p *provider) renew(sc scenario) {
	p.fake.Store(fakeprovider.New(fakeprovider.Config{
		Limits:  fakeprovider.Limits{Tokens: sc.tokensPerSecond, Window: time.Second},
		Latency: sc.latency,
		Prices:  map[string]fakeprovider.Price{model: {Input: int64(inputPrice), Output: int64(outputPrice)}},
	}))
}

func (p *provider) close() {
	p.client.CloseIdleConnections()
	p.server.Close()
}

type reply struct {
	status int
	header http.Header
	usage  spendcap.Usage
}

// complete makes one chat completion request.
func (p *provider) complete(ctx context.Context, c call) (reply, error) {
	prompt := fakeprovider.Prompt(fakeprovider.Usage{Input: c.input, Output: c.output})
	if c.malformed {
		prompt += fakeprovider.FailingPrompt(fakeprovider.BadRequest)
	}
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	body, err := json.Marshal(struct {
		Model    string    `json:"model"`
		Messages []message `json:"messages"`
	}{model, []message{{"user", prompt}}})
	if err != nil {
		return reply{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.server.URL+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()

	var completion struct {
		Usage struct {
			Input  int64 `json:"prompt_tokens"`
			Output int64 `json:"completion_tokens"`
		} `json:"usage"`
	}
	if body, err = io.ReadAll(response.Body); err == nil {
		err = json.Unmarshal(body, &completion)
	}
	usage := spendcap.Usage{Input: completion.Usage.Input, Output: completion.Usage.Output}
	return reply{response.StatusCode, response.Header, usage}, err
}
