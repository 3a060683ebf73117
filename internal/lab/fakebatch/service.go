// Package fakebatch is OpenAI's and Anthropic's batch and live APIs on loopback, for tests
// and the demo. Its replies follow the types of their Go SDKs. It keeps its own bill, and
// shares no code with what it judges.
//
// A request's body scripts it. Its "user" field, or Anthropic's metadata.user_id, is
// "ACCOUNT/NAME", and the reply's text is that field. These words in NAME have an effect:
//
//	bad     it fails with a 400
//	invalid it fails the validation of an OpenAI batch, which names its line
//	poison  its whole batch is rejected, with no line named
//	flaky   it fails with a 500 the first time
//	stuck   no batch ever gets to it
//	expire  its first batch ends without it, as expired
package fakebatch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The live prices of every model, in billionths of a dollar for a token. A batch pays half.
const (
	InputPrice  = 2000
	OutputPrice = 8000
)

// Config configures a Service.
type Config struct {
	// Now is the service's clock.
	Now func() time.Time
	// Takes is how long a batch runs. Its lines finish at an even pace, in random order.
	Takes time.Duration
	// QueueTokens is OpenAI's limit for each model, and QueueRequests is Anthropic's. Zero means none.
	QueueTokens, QueueRequests int
	// Fault, if set, says what befalls a request. It may block.
	Fault func(*http.Request) Fault
}

// Fault is a failure of the network.
type Fault int

// The faults.
const (
	None        Fault = iota
	LoseRequest       // the connection drops before anything is done
	LoseReply         // it drops afterwards
	CutReply          // the reply has only the first half of its lines, and looks whole
)

// Books is what a Service has seen.
type Books struct {
	// Paid and AtLivePrice are by account.
	Paid, AtLivePrice map[string]int64
	// Billed counts how often each request was billed, and Live how often as a live call.
	Billed, Live map[string]int
	// Batches has the requests of each batch that was accepted, in order.
	Batches [][]string
	// Full counts the batches refused for a full queue, and Cancelled those cancelled.
	Full, Cancelled int
	// Kept counts the files and Anthropic batches that have not been deleted.
	Kept int
}

// Service is a running fake. OpenAI's base URL is URL + "/v1", and Anthropic's is URL.
type Service struct {
	*httptest.Server

	cfg Config

	mu      sync.Mutex
	random  *rand.Rand
	serial  int
	files   []*file // oldest first, as batches are
	batches []*batch
	seen    map[string]bool // requests that have had their one mishap
	books   Books
}

// Start starts a Service. Close it.
func Start(cfg Config) *Service {
	s := &Service{cfg: cfg, random: rand.New(rand.NewPCG(1, 2)), seen: map[string]bool{}, books: Books{
		Paid: map[string]int64{}, AtLivePrice: map[string]int64{}, Billed: map[string]int{}, Live: map[string]int{},
	}}
	mux := http.NewServeMux()
	s.routeOpenAI(mux)
	s.routeAnthropic(mux)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(mux, w, r) }))
	return s
}

func (s *Service) serve(mux http.Handler, w http.ResponseWriter, r *http.Request) {
	fault := None
	if s.cfg.Fault != nil {
		fault = s.cfg.Fault(r)
	}
	if fault == LoseRequest {
		panic(http.ErrAbortHandler)
	}
	reply := httptest.NewRecorder()
	func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.workLocked()
		mux.ServeHTTP(reply, r)
	}()
	if fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	body := reply.Body.String()
	if fault == CutReply {
		lines := slices.Collect(strings.Lines(body))
		body = strings.Join(lines[:len(lines)/2], "")
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	fmt.Fprint(w, body)
}

// Books returns a copy of the books, as of now.
func (s *Service) Books() Books {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workLocked()
	b := s.books
	b.Paid, b.AtLivePrice, b.Billed, b.Live = maps.Clone(b.Paid), maps.Clone(b.AtLivePrice), maps.Clone(b.Billed), maps.Clone(b.Live)
	b.Batches, b.Kept = slices.Clone(b.Batches), len(s.files)
	for _, batch := range s.batches {
		if batch.isAnthropic() {
			b.Kept++
		}
	}
	return b
}

type object = map[string]any

func (s *Service) newID(prefix string) string {
	s.serial++
	return prefix + strconv.Itoa(s.serial)
}

func send(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it writes to memory
}

// pageSize is small whatever is asked, so that clients must follow the cursor.
const pageSize = 2

// sendPage sends the items after a cursor, newest first.
func sendPage(w http.ResponseWriter, items []object, after string) {
	slices.Reverse(items)
	items = items[1+slices.IndexFunc(items, func(item object) bool { return item["id"] == after }):]
	n := min(len(items), pageSize)
	page := object{"object": "list", "data": append([]object{}, items[:n]...), "has_more": len(items) > n, "first_id": nil, "last_id": nil}
	if n > 0 {
		page["first_id"], page["last_id"] = items[0]["id"], items[n-1]["id"]
	}
	send(w, http.StatusOK, page)
}

// request is one model call.
type request struct {
	customID, model, label string
	input, output          int64
	// status is 0 until it has run, and then its HTTP status.
	status  int
	skipped bool
}

func readRequest(customID, path string, body []byte) *request {
	var b struct {
		Model, User string
		Metadata    struct {
			UserID string `json:"user_id"`
		}
		MaxTokens     int64 `json:"max_tokens"`
		MaxCompletion int64 `json:"max_completion_tokens"`
		MaxOutput     int64 `json:"max_output_tokens"`
	}
	if json.Unmarshal(body, &b) != nil {
		return &request{customID: customID, label: "/bad"}
	}
	r := &request{customID: customID, model: b.Model, label: cmp.Or(b.User, b.Metadata.UserID), input: 1 + int64(len(body))/6}
	if path != "/v1/embeddings" {
		r.output = 1 + cmp.Or(b.MaxTokens, b.MaxCompletion, b.MaxOutput, 100)*3/4
	}
	return r
}

func (r *request) is(word string) bool {
	_, name, _ := strings.Cut(r.label, "/")
	return strings.Contains(name, word)
}

func (s *Service) once(r *request, word string) bool {
	if !r.is(word) || s.seen[word+r.label] {
		return false
	}
	s.seen[word+r.label] = true
	return true
}

func (s *Service) run(r *request, live bool) {
	switch {
	case r.is("bad") || r.is("invalid") || r.is("poison"):
		r.status = http.StatusBadRequest
	case s.once(r, "flaky"):
		r.status = http.StatusInternalServerError
	default:
		r.status = http.StatusOK
		account, _, _ := strings.Cut(r.label, "/")
		price := r.input*InputPrice + r.output*OutputPrice
		s.books.AtLivePrice[account] += price
		if s.books.Billed[r.label]++; live {
			s.books.Live[r.label]++
		} else {
			price /= 2
		}
		s.books.Paid[account] += price
	}
}
