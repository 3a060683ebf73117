package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/llmsched/llmsched/examples/internal/compare"
	"github.com/llmsched/llmsched/internal/lab/trace"
	"github.com/llmsched/llmsched/scheduler"
)

const (
	// A trace's calls arrive within the first, and the quota serves them within
	// the second. The difference makes a queue, without which any order is fair.
	arrivalTime, serviceTime = 5 * time.Second, 8500 * time.Millisecond

	// Prompts are really sent, and a small machine can send about this much.
	maxCalls, maxTokens, maxCallTokens = 20_000, 30_000_000, 2_000_000
)

// madeUpTenants are dealt the calls of a trace that names none, in turn.
var madeUpTenants = strings.Fields("big big big medium big big small-1 big big chat big big medium big big small-2 big big medium chat")

func fromTrace(t trace.Trace) (scenario, error) {
	var tokens int64
	for _, c := range t.Calls {
		if c.Input+c.Output > maxCallTokens {
			return scenario{}, fmt.Errorf("a call has %s tokens, and the demo sends at most %s; examples/replay takes any size",
				compare.Count(c.Input+c.Output), compare.Count(maxCallTokens))
		}
		tokens += c.Input + c.Output
	}
	stride := 1 + max((len(t.Calls)-1)/maxCalls, int(tokens/maxTokens))
	squeeze := min(1, arrivalTime.Seconds()/max(t.Duration(), 1).Seconds())
	named := slices.ContainsFunc(t.Calls, func(c trace.Call) bool { return c.Tenant != "" })

	sc := scenario{latency: 20 * time.Millisecond, timeLimit: runLimit}
	for chunk := range slices.Chunk(t.Calls, stride) {
		row := chunk[0]
		c := call{at: time.Duration(float64(row.At) * squeeze), tenant: compare.TenantKey(row.Tenant), priority: scheduler.Batch, input: row.Input, output: row.Output}
		if !named {
			c.tenant = madeUpTenants[len(sc.calls)%len(madeUpTenants)]
		}
		if row.Priority == trace.Interactive || row.Priority == trace.Unstated && !named && c.tenant == "chat" {
			c.priority = scheduler.Interactive
		}
		sc.calls = append(sc.calls, c)
	}
	sc.tokensPerSecond = quotaFor(sc.calls)
	// Three times what the mean rate needs, so that the quota is what holds calls back.
	sc.workers = max(16, 3*len(sc.calls)*int(sc.latency)/int(serviceTime))
	sc.story = describe(t, sc, stride, named)
	return sc, nil
}

// quotaFor returns the least rate that serves every call within serviceTime,
// given that a quota unused during a silence is lost.
func quotaFor(calls []call) int64 {
	var later, rate int64 = 0, 100
	for _, c := range slices.Backward(calls) {
		later += c.input + c.output
		rate = max(rate, int64(float64(later)/(serviceTime-c.at).Seconds()), 2*(c.input+c.output))
	}
	return rate
}

func describe(t trace.Trace, sc scenario, stride int, named bool) string {
	lines := []string{fmt.Sprintf("The trace has %s calls over %s. They arrive here within %s, at a quota chosen so that a queue forms.",
		compare.Count(len(t.Calls)), compare.Duration(t.Duration()), compare.Duration(sc.calls[len(sc.calls)-1].at))}
	lines = append(lines, t.Notes...)
	if stride > 1 {
		lines = append(lines, fmt.Sprintf("Only one call in %d is sent; examples/replay simulates them all.", stride))
	}
	if !named {
		lines = append(lines, "Its calls are dealt to made-up tenants: 65% to big, 15% to medium, 5% to each small one and 10% to chat.")
	}
	if !slices.ContainsFunc(t.Calls, func(c trace.Call) bool { return c.Priority != trace.Unstated }) {
		if named {
			lines = append(lines, "It states no priorities, so every call is a batch job.")
		} else {
			lines = append(lines, "Chat's calls are interactive, and the rest are batch jobs.")
		}
	}
	return strings.Join(lines, "\n")
}
