package main

import (
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A step costs the provider a cent, and the organisation 1.2 cents.
func TestFromPaymentToSpentCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app, err := newService(stepPerByte)
		require.NoError(t, err)
		defer app.scheduler.Close(t.Context())
		send := func(method, user, target string) string {
			request, reply := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
			request.Header.Set("X-Org", "acme")
			request.Header.Set("X-User", user)
			app.handler().ServeHTTP(reply, request)
			return strings.TrimSpace(reply.Body.String())
		}
		run := func(user string, steps int) string {
			return send("POST", user, "/runs?task="+strings.Repeat("x", steps))
		}

		assert.Contains(t, run("ann", 1), `"name":"credit/acme"`)
		for range 2 {
			assert.Equal(t, "purchased 1.00", send("POST", "", "/payments?id=pay-1&amount=1.00"))
		}

		assert.Equal(t, errBadPayment.Error(), send("POST", "", "/payments?id=pay-1&amount=9.00"))

		began := time.Now()
		assert.Equal(t, "done in 25 steps", run("ann", 25), "it waits for the limit at step 21")
		assert.Equal(t, 15*time.Second, time.Since(began))
		assert.Contains(t, run("bob", 1000), `"name":"run/`)
		assert.Equal(t, "spent 0.492, credit left 0.208", send("GET", "bob", "/usage"))

		<-time.After(100 * 24 * time.Hour)
		assert.Contains(t, run("ann", 1000), `"name":"credit/acme"`)
		assert.Equal(t, "spent 0.204, credit left 0.004", send("GET", "ann", "/usage"))
	})
}
