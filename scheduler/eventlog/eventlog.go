package eventlog

import (
	"context"
	"log/slog"

	"github.com/llmsched/llmsched/breaker"
	"github.com/llmsched/llmsched/scheduler"
)

// New returns a hook for scheduler.Config.OnEvent or scheduler.JoinHooks. A nil
// logger means slog.Default at the time of each event. An event below the
// logger's level allocates nothing.
func New(logger *slog.Logger) func(context.Context, scheduler.Event) {
	return func(ctx context.Context, e scheduler.Event) {
		to := logger
		if to == nil {
			to = slog.Default()
		}
		if level := levelOf(&e); to.Enabled(ctx, level) {
			record := slog.NewRecord(e.Time, level, "llmsched "+e.Kind.String(), 0)
			record.AddAttrs(describe(&e)...)
			_ = to.Handler().Handle(ctx, record) // as in slog.Logger, there is nowhere to report it
		}
	}
}

func levelOf(e *scheduler.Event) slog.Level {
	switch e.Kind {
	case scheduler.EventQueued, scheduler.EventStarted, scheduler.EventCancelled:
		return slog.LevelDebug
	case scheduler.EventFinished:
		if e.Err == nil {
			return slog.LevelDebug
		}
	case scheduler.EventRefused:
		if e.Reason == scheduler.ReasonExpired && e.Priority == scheduler.Batch && !e.Shadow {
			return slog.LevelWarn
		}
	case scheduler.EventTenantBreaker, scheduler.EventProviderBreaker, scheduler.EventHeldBack:
		if e.Breaker == breaker.Open {
			return slog.LevelWarn
		}
	case scheduler.EventTimedOut, scheduler.EventRoutePaused, scheduler.EventBudgetAlert, scheduler.EventUsageRejected:
		return slog.LevelWarn
	case scheduler.EventPlanFailed, scheduler.EventStoreFailed, scheduler.EventTurnCostFailed:
		return slog.LevelError
	}
	return slog.LevelInfo
}
