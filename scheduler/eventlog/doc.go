// Package eventlog writes a scheduler's events to a log/slog logger, so that one
// tenant's trouble can be found by name where metrics only say "other".
//
// A record's message is "llmsched " and the event's kind. The call's context goes
// to the handler, which can take a trace ID from it.
//
//	Debug  queued, started, finished, cancelled
//	Info   refused, delayed, retrying, rerouted, a failed call, a breaker that probes
//	       or closes, an operator's pause, and all that shadow mode would have done
//	Warn   an expired batch job, timed_out, route_paused, a breaker that opens, a tenant
//	       that is held back from a route, budget_alert, usage_rejected
//	Error  plan_failed, store_failed, turn_cost_failed
//
// # Guarantee
//
// No error's text is logged, since it can quote a prompt, a key or a connection
// string. A failure is described by its class, status and code, or by its Go type.
//
// # What it does not promise
//
// Nothing is sampled: a flood of refusals is a flood of Info records. The record
// is written on the goroutine that caused the event, so a slow handler slows calls.
//
// # Concurrency
//
// The hook is safe for concurrent use.
package eventlog
