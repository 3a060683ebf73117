package soak

import (
	"net/http"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

func (id tenant) key() string { return "Bearer key-of-" + id.name() }

// ownAccounts answers the calls that tenants make with their own keys. Those have routes
// of their own, so the weather, pauses and slots of the models' routes do not apply.
type ownAccounts struct{ *world }

func (p ownAccounts) RoundTrip(req *http.Request) (*http.Response, error) {
	model, err := askedModel(req)
	if err != nil {
		return nil, err
	}
	c, _ := req.Context().Value(callKey{}).(*call)
	if c.attempts.Add(1); req.Header.Get("Authorization") != c.tenant.key() {
		p.ledger.faultf("a call of %s was sent with another's key", c.Tenant)
	}
	pause(c.random, 200*time.Millisecond)
	if c.random.IntN(50) == 0 && !p.calmed.Load() {
		return reply([]int{http.StatusTooManyRequests, http.StatusPaymentRequired}[c.random.IntN(2)], http.Header{}, spendcap.Usage{}), nil
	}
	used := spendcap.Usage{Input: c.Input, Output: 1}
	p.ledger.charge(c, model, used)
	return reply(http.StatusOK, http.Header{}, used), nil
}
