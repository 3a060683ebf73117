package statuspage

import (
	"cmp"
	_ "embed" // for the template
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

var (
	//go:embed page.html
	pageSource string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"count":   func(n int) string { return grouped(int64(n)) },
		"count64": grouped,
		"money":   money,
		"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
		"width":   func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) },
		"ofQueue": func(n, longest int) float64 { return share(float64(n), float64(longest)) },
		"ofCap":   func(b spendcap.Balance) float64 { return share(float64(b.Spent), float64(b.Budget.Cap)) },
		"words":   func(v fmt.Stringer) string { return strings.ReplaceAll(v.String(), "_", " ") },
		"explain": func(r scheduler.Reason) string { return cmp.Or(explanations[r], r.String()) },
		"text":    func(name string) string { return strings.ToValidUTF8(name, "\uFFFD") },
		"when":    func(t time.Time) string { return t.Format("Jan 2 15:04:05 MST") },
	}).Parse(pageSource))
)

var explanations = map[scheduler.Reason]string{
	scheduler.ReasonTenantLimit:     "its own rate limit",
	scheduler.ReasonBudget:          "its budget",
	scheduler.ReasonTenantBreaker:   "its breaker",
	scheduler.ReasonTenantPaused:    "an operator's pause",
	scheduler.ReasonQueueFull:       "a full queue",
	scheduler.ReasonTooLarge:        "too large a call",
	scheduler.ReasonUnpriced:        "a missing price",
	scheduler.ReasonProviderQuota:   "provider quota",
	scheduler.ReasonSlots:           "a free slot",
	scheduler.ReasonRoutePaused:     "a pause after a 429",
	scheduler.ReasonProviderBreaker: "a provider outage",
	scheduler.ReasonOutOfCredit:     "provider credit",
	scheduler.ReasonWorkers:         "a free worker",
	scheduler.ReasonBackoff:         "a retry",
	scheduler.ReasonExpired:         "its deadline",
	scheduler.ReasonNoPlan:          "its plan",
	scheduler.ReasonStore:           "the store",
}

// document is the template's data.
type document struct {
	*view
	Tenant  string
	Order   order
	Nonce   string
	Refresh time.Duration
}

// Orders lists the choices of order.
func (document) Orders() []order { return []order{byWait, byQueue, byTokens} }

// MostSpent is the scale of the bars of tenants that have no cap.
func (v *view) MostSpent() (most spendcap.Money) {
	for _, t := range v.Tenants {
		if t.SpentToday != nil {
			most = max(most, *t.SpentToday)
		}
	}
	return most
}

// SpentOf returns today's spend as a share of most.
func (t tenantView) SpentOf(most spendcap.Money) float64 {
	return share(float64(*t.SpentToday), float64(most))
}

// Idle holds for a quiet tenant and for a mistyped name alike.
func (t tenantView) Idle() bool { return t.RecentTokens == 0 && t.Queued == 0 && t.Running == 0 }

// Used returns the share of the limit that is spent.
func (l limitView) Used() float64 { return share(float64(l.Limit-l.Remaining), float64(l.Limit)) }

// Starved says that batch work has stood still for long enough to point it out.
func (r routeView) Starved() bool { return r.BatchStalled >= 10 }

// String gives two digits or so.
func (s seconds) String() string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.0f ms", 1000*float64(s))
	case s < 120:
		return fmt.Sprintf("%.0f s", float64(s))
	case s < 2*3600:
		return fmt.Sprintf("%.0f min", float64(s)/60)
	case s < 48*3600:
		return fmt.Sprintf("%.1f h", float64(s)/3600)
	}
	return fmt.Sprintf("%.0f days", float64(s)/(24*3600))
}

// grouped writes a count with commas.
func grouped(n int64) string {
	digits := strconv.FormatInt(max(n, 0), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// money rounds to cents, unless that would hide the amount.
func money(m spendcap.Money) string {
	units := float64(m) / float64(spendcap.Dollar)
	if m != 0 && max(m, -m) < spendcap.Cent {
		return strconv.FormatFloat(units, 'f', 4, 64)
	}
	return strconv.FormatFloat(units, 'f', 2, 64)
}
