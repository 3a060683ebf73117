package scheduler

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/spendcap"
)

// HTTPStatus returns the status with which your service should answer its own client.
// It is 429 when the tenant is over one of its own limits, 503 when the cause lies
// elsewhere, 413 for a call that is too large, 403 for a call with no price or no
// tenant, and 409 for a cancelled job.
func (r *Refusal) HTTPStatus() int { return r.Reason.info().status }

// WriteRefusal answers a request with the *Refusal in err: its HTTPStatus, a
// Retry-After header if waiting will help, and a JSON body that gives the reason and
// says which limit or budget refused. The rest of the Cause is left out, since it may
// describe your systems or what other tenants have spent.
// If err holds no Refusal, it writes nothing and returns false.
func WriteRefusal(w http.ResponseWriter, err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		return false
	}
	type problem struct {
		Code       Reason       `json:"code"`
		Message    string       `json:"message"`
		RetryAfter int64        `json:"retry_after_seconds,omitempty"`
		Limit      *limitReply  `json:"limit,omitempty"`
		Budget     *budgetReply `json:"budget,omitempty"`
	}
	reply := problem{Code: refusal.Reason, Message: refusal.Reason.info().sentinel.Error(), Limit: limitIn(refusal), Budget: budgetIn(refusal)}
	if reply.Limit != nil && reply.Limit.Scope == "user" && refusal.Reason == ReasonTenantLimit {
		reply.Message = "user's rate limit reached"
	}
	if refusal.RetryAfter > 0 {
		reply.RetryAfter = int64((refusal.RetryAfter-1)/time.Second) + 1
		w.Header().Set("Retry-After", strconv.FormatInt(reply.RetryAfter, 10))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.HTTPStatus())
	// A client that has gone away cannot be told anything more.
	_ = json.NewEncoder(w).Encode(map[string]problem{"error": reply})
	return true
}

type limitReply struct {
	Name  string `json:"name"`
	Scope string `json:"scope"`
	Value int64  `json:"value"`
}

var limitNames = [...]string{
	admission.Requests: "requests_per_minute", admission.Tokens: "tokens_per_minute",
	admission.InFlight: "in_flight", admission.Size: "tokens_per_minute",
}

func limitIn(r *Refusal) *limitReply {
	no, ok := errors.AsType[*admission.Refusal](r)
	if !ok || no.Ceiling == 0 || int(no.Ceiling) >= len(limitNames) {
		return nil
	}
	reply := &limitReply{Name: limitNames[no.Ceiling], Scope: "tenant", Value: no.Limit}
	if no.User != "" {
		reply.Scope = "user"
	}
	return reply
}

type budgetReply struct {
	Name   string          `json:"name,omitempty"`
	Scope  string          `json:"scope"`
	Period spendcap.Period `json:"period"`
	Cap    *spendcap.Money `json:"cap,omitempty"`
}

// budgetIn gives no cap for a budget that other tenants may draw on, and its name only
// if it is a lifetime's, as credit is.
func budgetIn(r *Refusal) *budgetReply {
	no, ok := errors.AsType[*spendcap.Refusal](r)
	if !ok || !errors.Is(no, spendcap.ErrBudgetExceeded) {
		return nil
	}
	b := no.Budget
	reply := &budgetReply{Name: b.Shared, Scope: "tenant", Period: b.Period, Cap: &b.Cap}
	if b.Shared != "" && !b.Private {
		if reply.Scope, reply.Cap = "shared", nil; b.Period != spendcap.Lifetime {
			reply.Name = ""
		}
	}
	return reply
}
