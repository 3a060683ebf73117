package eventlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"time"

	"github.com/llmsched/llmsched/admission"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// plainCode matches what providers use as codes. Some put free text in that field.
var plainCode = regexp.MustCompile(`^([A-Za-z_.]{1,64}|[0-9]{1,6})$`)

// ceilingNames are those of a plan's JSON.
var ceilingNames = map[admission.Ceiling]string{
	admission.Requests: "requests_per_minute", admission.Tokens: "tokens_per_minute", admission.InFlight: "in_flight",
}

// attrs leaves out the values that are not set.
type attrs []slog.Attr

func (a *attrs) text(key, value string) {
	if value != "" {
		*a = append(*a, slog.String(key, value))
	}
}

func (a *attrs) count(key string, value int64) {
	if value != 0 {
		*a = append(*a, slog.Int64(key, value))
	}
}

func (a *attrs) duration(key string, value time.Duration) {
	if value != 0 {
		*a = append(*a, slog.Duration(key, value))
	}
}

func (a *attrs) flag(key string, value bool) {
	if value {
		*a = append(*a, slog.Bool(key, true))
	}
}

func describe(e *scheduler.Event) attrs {
	a := make(attrs, 0, 16)
	a.flag("shadow", e.Shadow)
	a.text("tenant", e.Tenant)
	a.text("model", e.Model)
	a.text("route", e.Route)
	a.text("pool", e.Pool)
	switch e.Kind {
	case scheduler.EventRoutePaused, scheduler.EventTenantPaused, scheduler.EventTenantResumed:
	case scheduler.EventTenantBreaker, scheduler.EventProviderBreaker, scheduler.EventHeldBack:
		a.text("state", e.Breaker.String())
	case scheduler.EventBudgetAlert:
		if alert := e.Alert; alert != nil {
			a.budget(alert.Budget, alert.Spent)
			a = append(a, slog.Float64("threshold", alert.Threshold), slog.Time("resets", alert.Resets))
		}
	case scheduler.EventPlanFailed, scheduler.EventStoreFailed:
		a.text("error", kindOf(e.Err))
	default:
		a.call(e)
	}
	a.duration("retry_after", e.RetryAfter)
	return a
}

func (a *attrs) call(e *scheduler.Event) {
	a.text("priority", e.Priority.String())
	a.count("attempt", int64(e.Attempt))
	a.duration("wait", e.Wait)
	a.duration("duration", e.Duration)
	switch e.Kind {
	case scheduler.EventFinished:
		a.outcome(e)
	case scheduler.EventRetrying:
		a.text("class", e.Class.String())
	case scheduler.EventRefused, scheduler.EventDelayed:
		a.refusal(e)
	}
}

func (a *attrs) outcome(e *scheduler.Event) {
	a.count("input_tokens", e.Usage.Input)
	a.count("cache_read_tokens", e.Usage.CacheRead)
	a.count("cache_write_tokens", e.Usage.CacheWrite)
	a.count("output_tokens", e.Usage.Output)
	a.flag("estimated", e.Estimated)
	a.text("cost", e.Cost.String())
	status := e.Status
	if e.Err != nil {
		a.text("class", e.Class.String())
	}
	if failure, ok := errors.AsType[*scheduler.Failure](e.Err); ok && failure != nil {
		status = max(status, failure.Status)
		if plainCode.MatchString(failure.Code) {
			a.text("code", failure.Code)
		}
	}
	a.count("status", int64(status))
}

func (a *attrs) refusal(e *scheduler.Event) {
	a.text("reason", e.Reason.String())
	if reason := e.WaitedFor(); reason != 0 {
		a.text("waited_for", reason.String())
	}
	if over, ok := errors.AsType[*spendcap.Refusal](e.Err); ok && e.Reason == scheduler.ReasonBudget {
		a.budget(over.Budget, over.Spent)
		a.text("held", over.Held.String())
	}
	if over, ok := errors.AsType[*admission.Refusal](e.Err); ok && over.Limit != 0 {
		a.text("ceiling", ceilingNames[over.Ceiling])
		a.count("limit", over.Limit)
	}
}

func (a *attrs) budget(b spendcap.Budget, spent spendcap.Money) {
	a.text("shared", b.Shared)
	a.text("period", b.Period.String())
	a.text("cap", b.Cap.String())
	a.text("spent", spent.String())
}

// kindOf describes an error without its text.
func kindOf(err error) string {
	network, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded), isNetwork && network.Timeout():
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case errors.Is(err, scheduler.ErrPanic):
		return "panic"
	case isNetwork:
		return "network " + network.Op
	}
	return fmt.Sprintf("%T", rootCause(err))
}

// rootCause follows the last of several wrapped errors, where the cause is put.
func rootCause(err error) error {
	for {
		cause := errors.Unwrap(err)
		if joined, ok := err.(interface{ Unwrap() []error }); ok && len(joined.Unwrap()) > 0 {
			cause = joined.Unwrap()[len(joined.Unwrap())-1]
		}
		if cause == nil {
			return err
		}
		err = cause
	}
}
