package statuspage

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llmsched/llmsched/scheduler"
)

const (
	defaultRows    = 40
	maxRows        = 1000
	defaultRefresh = 3 * time.Second
)

// Config configures a Page. The zero value works.
type Config struct {
	// Rows is the most entries in each list, up to 1,000. Zero means 40.
	Rows int
	// Refresh is how often an open page reloads, 1 s or more. Zero means 3 s.
	Refresh time.Duration
}

// Page is the status page of one scheduler.
type Page struct {
	rows      int
	refresh   time.Duration
	scheduler atomic.Pointer[scheduler.Scheduler]
	ranking   rankingCache
	history   history
}

// New returns a Page, or an error that names the bad field of cfg.
func New(cfg Config) (*Page, error) {
	if cfg.Rows < 0 || cfg.Rows > maxRows {
		return nil, fmt.Errorf("statuspage: Config.Rows is %d; it must be from 0 to %d", cfg.Rows, maxRows)
	}
	if cfg.Refresh != 0 && cfg.Refresh < time.Second {
		return nil, fmt.Errorf("statuspage: Config.Refresh is %v; it must be 0, or 1s or more", cfg.Refresh)
	}
	return &Page{rows: cmp.Or(cfg.Rows, defaultRows), refresh: cmp.Or(cfg.Refresh, defaultRefresh)}, nil
}

// Attach names the scheduler to show. Until then the page answers 503.
func (p *Page) Attach(s *scheduler.Scheduler) { p.scheduler.Store(s) }

// ServeHTTP answers GET and HEAD with the page or its JSON.
func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Add("Vary", "Accept")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "statuspage: the page is read-only", http.StatusMethodNotAllowed)
		return
	}
	s := p.scheduler.Load()
	if s == nil {
		http.Error(w, "statuspage: no scheduler yet; call Page.Attach", http.StatusServiceUnavailable)
		return
	}
	q, err := parseQuery(r)
	if err != nil {
		http.Error(w, "statuspage: "+err.Error(), http.StatusBadRequest)
		return
	}
	var body bytes.Buffer
	if err := p.render(&body, h, q, p.view(r.Context(), s, q)); err != nil {
		http.Error(w, "statuspage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = body.WriteTo(w) // fails only if the viewer has gone
}

type query struct {
	tenant string
	order  order
	json   bool
}

func parseQuery(r *http.Request) (query, error) {
	values, accept := r.URL.Query(), r.Header.Get("Accept")
	q := query{tenant: values.Get("tenant"), order: cmp.Or(order(values.Get("sort")), byWait)}
	switch format := values.Get("format"); format {
	case "":
		q.json = strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html")
	case "json", "html":
		q.json = format == "json"
	default:
		return q, fmt.Errorf("format is %q; it must be json or html", format)
	}
	if orders[q.order] == nil {
		return q, fmt.Errorf("sort is %q; it must be wait, queue or tokens", q.order)
	}
	if q.tenant != "" {
		return q, (&scheduler.Call{Tenant: q.tenant}).Validate()
	}
	return q, nil
}

func (p *Page) render(body *bytes.Buffer, h http.Header, q query, v *view) error {
	if q.json {
		h.Set("Content-Type", "application/json")
		return json.NewEncoder(body).Encode(v)
	}
	nonce := rand.Text()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'nonce-"+nonce+"'; style-src 'unsafe-inline'; "+
		"img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'")
	return pageTemplate.Execute(body, document{v, q.tenant, q.order, nonce, p.refresh})
}
