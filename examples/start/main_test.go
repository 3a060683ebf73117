package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler/schedtest"
)

// The steps are those of docs/getting-started.md.
func TestServiceIsFairCappedAndObserved(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "fake")
	synctest.Test(t, func(t *testing.T) {
		fake, err := schedtest.New(schedtest.Config{
			RequestsPerMinute: 60,
			Reply:             func(string) string { return "The Loire is the longest river in France." },
		})
		require.NoError(t, err)
		handler, s, err := newService(fake)
		require.NoError(t, err)
		send := func(method, path string) *httptest.ResponseRecorder {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, httptest.NewRequest(method, path, nil))
			return reply
		}

		send(http.MethodPost, "/acme/import")
		time.Sleep(30 * time.Second)
		asked := time.Now()
		assert.Contains(t, send(http.MethodPost, "/globex/ask?q=river").Body.String(), "Loire")
		assert.Zero(t, time.Since(asked), "a question does not wait for an import")
		assert.Contains(t, send(http.MethodGet, "/status?tenant=acme").Body.String(), "provider quota")

		var codes []int
		for range 8 {
			codes = append(codes, send(http.MethodPost, "/trial/ask?q=river").Code)
		}
		assert.Equal(t, http.StatusOK, codes[0])
		assert.Equal(t, http.StatusTooManyRequests, codes[7])
		assert.Contains(t, send(http.MethodPost, "/trial/ask?q=river").Body.String(), `"code":"budget"`)

		require.NoError(t, s.Close(context.Background()))
		for _, request := range fake.Requests() {
			require.Equal(t, http.StatusOK, request.Status)
		}
	})
}
