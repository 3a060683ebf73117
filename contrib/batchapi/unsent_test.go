package batchapi_test

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/contrib/batchapi"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return send(req) }

func TestALiveCallThatWasNeverSentIsFreeAndTriedAgain(t *testing.T) {
	for _, place := range []string{"middleware", "HTTP client"} {
		t.Run(place, func(t *testing.T) {
			forBoth(t, func(t *testing.T, e batchapi.Endpoint) {
				var attempts atomic.Int32
				failOnce := func(req *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
					if attempts.Add(1) == 1 {
						return nil, errors.New("no credentials yet")
					}
					return next(req)
				}
				w := newWorld(t, setup{config: func(c *batchapi.Config) {
					forOpenAI, forAnthropic := openaioption.WithMiddleware(failOnce), anthropicoption.WithMiddleware(failOnce)
					if place == "HTTP client" {
						client := &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
							return failOnce(req, http.DefaultTransport.RoundTrip)
						})}
						forOpenAI, forAnthropic = openaioption.WithHTTPClient(client), anthropicoption.WithHTTPClient(client)
					}
					c.OpenAI = new(openai.NewClient(append(c.OpenAI.Options, forOpenAI)...))
					c.Anthropic = new(anthropic.NewClient(append(c.Anthropic.Options, forAnthropic)...))
				}})
				w.submit(e, "a", "r", 1, time.Hour)
				w.start()
				results, _ := w.finish(time.Second) // it compares the spend with the provider's bill
				assert.NoError(t, results["a/r-0"].Err)
				assert.EqualValues(t, 2, attempts.Load())
			})
		})
	}
}
