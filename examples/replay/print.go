package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/llmsched/llmsched/examples/internal/compare"
	"github.com/llmsched/llmsched/spendcap"
)

var columns = []compare.Column{
	compare.MedianWait, compare.P99Wait, compare.Expiries, compare.Refusals, compare.TokenShare, compare.RateLimited, compare.Spend,
}

func (r *replay) span() time.Duration { return r.calls[len(r.calls)-1].At }

func (r *replay) priorities() []compare.Row {
	return compare.Rows(r.fifo.priorities, r.scheduled.priorities)
}

// fact is a line of the summary above the table.
type fact struct{ Name, Text string }

func (r *replay) facts() []fact {
	var limits, weights, kinds []string
	for i, limit := range []int64{r.limits.Tokens, r.limits.InputTokens, r.limits.OutputTokens, r.limits.Requests} {
		if limit > 0 {
			limits = append(limits, compare.Count(limit)+" "+[]string{"tokens", "input tokens", "output tokens", "requests"}[i])
		}
	}
	quota := strings.Join(limits, " and ") + " a minute"
	if r.quotas > 1 {
		quota += fmt.Sprintf(", for each of %d models", r.quotas)
	}
	for _, tenant := range slices.Sorted(maps.Keys(r.weights)) {
		weights = append(weights, fmt.Sprintf("%s has weight %g", compare.Name(tenant), r.weights[tenant]))
	}
	if weights == nil {
		weights = []string{"equal weights"}
	}
	for _, row := range r.priorities() {
		kinds = append(kinds, compare.Count(row.FIFO.Calls)+" "+row.Tenant)
	}
	prices := fmt.Sprintf("$%v in and $%v out per million tokens", r.price.Input, r.price.Output)
	if len(r.prices) > 0 {
		prices = "as given by model, or else " + prices
	}
	reserve := fmt.Sprintf("%.3g%% reserve", 100*r.reserve)
	if r.reserve == 0 {
		reserve += " (in a Config, scheduler.NoReserve)"
	}
	return []fact{
		{"Traffic", fmt.Sprintf("%s calls over %s, from %s", strings.Join(kinds, " and "), compare.Duration(r.span()), filepath.Base(r.file))},
		{"Provider", "simulated; " + quota},
		{"Prices", prices},
		{"FIFO", "one queue behind a rate limiter that is told the limit"},
		{"llmsched", fmt.Sprintf("learns the limit from the replies; %s; %s", reserve, strings.Join(weights, ", "))},
	}
}

func (r *replay) printTable(out io.Writer) {
	for _, f := range r.facts() {
		fmt.Fprintf(out, "%-9s %s\n", f.Name, f.Text)
	}
	for _, note := range r.notes {
		fmt.Fprintf(out, "%-9s %s\n", "Note", note)
	}
	fmt.Fprint(out, "\nEach cell is FIFO → llmsched. Waits include the calls that expired, but not those refused.\n\n")
	compare.Print(out, "tenant", compare.Top(r.rows, r.top), columns...)
	if priorities := r.priorities(); len(priorities) > 1 {
		fmt.Fprintln(out)
		compare.Print(out, "priority", priorities, columns...)
	}
	fmt.Fprintf(out, "\nThe last call ended after %s → %s.\n", compare.Duration(r.fifo.took), compare.Duration(r.scheduled.took))
}

// The JSON may gain fields; any other change raises its version.
type resultJSON struct {
	Version     int        `json:"version"`
	SpanSeconds float64    `json:"span_seconds"`
	Limits      limits     `json:"limits"`
	Quotas      int        `json:"quotas"`
	Reserve     float64    `json:"reserve"`
	Notes       []string   `json:"notes"`
	All         pairJSON   `json:"all"`
	Priorities  []pairJSON `json:"priorities"`
	Tenants     []pairJSON `json:"tenants"`
}

type pairJSON struct {
	Name      string    `json:"name"`
	Weight    float64   `json:"weight,omitzero"`
	Calls     int       `json:"calls"`
	FIFO      tallyJSON `json:"fifo"`
	Scheduler tallyJSON `json:"llmsched"`
}

type tallyJSON struct {
	Served      int            `json:"served"`
	Expired     int            `json:"expired"`
	Refused     int            `json:"refused"`
	RateLimited int            `json:"status_429"`
	MedianWait  *float64       `json:"wait_p50_seconds"` // null if every call was refused
	P99Wait     *float64       `json:"wait_p99_seconds"`
	LongestWait *float64       `json:"wait_max_seconds"`
	Tokens      int64          `json:"tokens"`
	TokenShare  float64        `json:"token_share"`
	Spend       spendcap.Money `json:"spend"`
}

func newTallyJSON(t, all *compare.Tally) tallyJSON {
	seconds := func(fraction float64) *float64 {
		if wait, ok := t.Wait(fraction); ok {
			return new(wait.Seconds())
		}
		return nil
	}
	return tallyJSON{t.Served, t.Expired, t.Refused, t.RateLimited, seconds(0.5), seconds(0.99), seconds(1), t.Tokens, t.Share(all), t.Spend}
}

func (r *replay) printJSON(out io.Writer) error {
	all := compare.Sum("all", r.rows)
	pair := func(row compare.Row, weight float64) pairJSON {
		return pairJSON{row.Tenant, weight, row.FIFO.Calls, newTallyJSON(row.FIFO, all.FIFO), newTallyJSON(row.Scheduler, all.Scheduler)}
	}
	result := resultJSON{
		Version: 1, SpanSeconds: r.span().Seconds(), Limits: r.limits, Quotas: r.quotas, Reserve: r.reserve,
		Notes: append([]string{}, r.notes...), All: pair(all, 0),
	}
	for _, row := range r.priorities() {
		result.Priorities = append(result.Priorities, pair(row, 0))
	}
	for _, row := range r.rows {
		result.Tenants = append(result.Tenants, pair(row, cmp.Or(r.weights[row.Tenant], 1)))
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}
