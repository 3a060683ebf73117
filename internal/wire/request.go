package wire

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"sync"

	"github.com/llmsched/llmsched/spendcap"
)

// ErrNotJSON reports a request body that is neither one JSON object nor a form.
var ErrNotJSON = errors.New("the body is not a JSON object")

// A Request is what a request says about its cost.
type Request struct {
	Model string
	// Agent is the stored assistant that is to answer, which has a model of its own.
	Agent string
	// DefaultModel is the one that the API takes if none is named.
	DefaultModel string
	Stream       bool
	// Background says that the provider goes on writing after a hang-up.
	Background bool
	// ServiceTier and Speed are [Standard] or a label, if they were asked for.
	ServiceTier, Speed spendcap.ServiceTier
	Region             string

	HasLimit  bool  // MaxOutput was stated; it may be 0
	MaxOutput int64 // for one choice
	Choices   int64 // at least 1; images and videos too
	Media     int64 // images, sounds and files, inline or by reference
	LowDetail int64 // of them, images that are to be read at a small size
	Sounds    int64 // of them, sounds

	// TextTokens is a high estimate of the tokens in all but the media, and
	// LikelyTokens the best guess.
	TextTokens, LikelyTokens int64
	// Framing is the part of both that Text does not show.
	Framing int64
	// Text is the decoded text, if it was asked for.
	Text []byte

	// CacheKey groups requests that share a prompt's start.
	CacheKey string
	// Stateful says that the request names something that only one account has.
	Stateful bool
	// Stored says that the provider adds input that it has kept.
	Stored bool
	// WritesCache and HourCache say that the prompt is to be cached, and for how long.
	WritesCache, HourCache bool
	// Speaks and Draws say that the output may be sound or images.
	Speaks, Draws bool
	Tools         Tools
	Work          Work

	kind     Kind
	boundary string // of a form
	choices  int64  // if the request states none
}

// Tools is what a request lets the model use.
type Tools struct {
	Any bool
	// BuiltIn counts those whose definitions the provider adds to the prompt.
	BuiltIn int64
	// Hosted says that the provider runs some, and adds their results to the input.
	Hosted bool
	// Search says that the model may search the web, and AlwaysSearches that it pays for one search.
	Search, AlwaysSearches bool
	MaxSearches            int64         // 0 if there is no limit
	SearchUnit             spendcap.Unit // if the size of the search context was stated
	// Code says that code may be run, and Container that its container exists already.
	Code, Container bool
	// Draws says that a tool may draw, with Work's size and quality.
	Draws bool
	// Models holds those that tools or the provider's own fallbacks name.
	Models []string
}

// Work is the size of a request that is not for text. A zero was not stated.
type Work struct {
	Width, Height int64
	Quality       string
	Steps         int64
	Characters    int64 // to be spoken
	Milliseconds  int64 // of the video to be made, or of an upload that states its length
	SoundBytes    int64 // of an upload that does not
	Documents     int64 // to be ranked
	Pages         int64
	Annotated     bool
}

var spareRequestReaders = sync.Pool{New: func() any { return new(requestReader) }}

// ParseRequest reads a request's body in one pass. With keepText it also
// collects the decoded text, for a tokenizer. It keeps no reference to body.
func (e *Endpoint) ParseRequest(h http.Header, body []byte, keepText bool) (Request, error) {
	r := spareRequestReaders.Get().(*requestReader)
	defer func() {
		*r = requestReader{}
		spareRequestReaders.Put(r)
	}()
	r.kind, r.choices, r.keepText = e.Kind, 1, keepText
	if e.defaults != nil {
		e.defaults(&r.Request)
	}
	for _, f := range requestHeaders {
		if text := first(h, f.paths); text != "" {
			f.read(&r.Request, value{'"', []byte(text)})
		}
	}
	if !r.readJSON(body) && !r.readForm(h, body) {
		return Request{Choices: 1}, ErrNotJSON
	}
	if r.Choices == 0 {
		r.Choices = r.choices
	}
	r.LowDetail, r.Sounds = min(r.LowDetail, r.Media), min(r.Sounds, r.Media)
	r.TextTokens, r.LikelyTokens = min(r.scale.tokens()+r.Framing, MaxTokens), min(r.scale.likely()+r.Framing, MaxTokens)
	return r.Request, nil
}

// A requestReader is given the body whole, so each value is one piece.
type requestReader struct {
	Request
	scanner  scanner
	scale    scale
	keepText bool
	first    byte
}

func (r *requestReader) readJSON(body []byte) bool {
	r.scanner.init(requestRoot, r)
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte(byteOrderMark)))
	return len(body) > 0 && body[0] == '{' && r.scanner.scan(body) == len(body) && r.scanner.state == finished
}

func (r *requestReader) end() {}

func (r *requestReader) begin(at *place, first byte) {
	r.first = first
	switch {
	case at.role == roleMedia && first != 'n':
		r.Media++
	case at.role == roleText || at.role == roleMaybeMedia:
		r.Framing++
	}
	if at.inRequest != nil && first == '{' && !at.whole {
		at.inRequest(&r.Request, value{first: first})
	}
}

func (r *requestReader) piece(at *place, raw []byte) {
	if at.inRequest != nil && r.first != 'n' {
		at.inRequest(&r.Request, value{r.first, raw})
	}
	switch at.role {
	case roleText:
		r.addText(raw)
	case roleMaybeMedia:
		if looksEncoded(raw) {
			r.Media++
		} else {
			r.addText(raw)
		}
	case roleOpaque:
		// Encrypted reasoning is billed as the text inside it.
		r.Framing += int64(len(raw) / 4)
	default:
	}
}

func (r *requestReader) addText(raw []byte) {
	// A number in a prompt is one token, as in a list of token IDs, and begin
	// has counted it. Keys are read while no scalar is open.
	if r.scanner.state == inScalar {
		return
	}
	r.scale.add(raw)
	if r.keepText {
		r.Text = append(append(r.Text, unescape(raw)...), '\n')
	}
}

// These are the readers that several APIs share.

func readModel(r *Request, v value) {
	if v.first == '"' {
		r.Model = string(unescape(v.raw))
	}
}

// readLimit keeps the largest of several: servers ignore the names that they do not know.
func readLimit(r *Request, v value) {
	if n, ok := requestCount(v.raw); ok {
		r.MaxOutput, r.HasLimit = max(r.MaxOutput, n), true
	}
}

func readChoices(r *Request, v value) {
	n, _ := requestCount(v.raw)
	r.Choices = max(r.Choices, n)
}

func readSeconds(r *Request, v value) {
	n, _ := requestCount(v.raw)
	r.Work.Milliseconds = max(r.Work.Milliseconds, min(n*1000, MaxTokens))
}

func readOutputModality(r *Request, v value) {
	r.Speaks = r.Speaks || bytes.EqualFold(v.raw, []byte("audio"))
	r.Draws = r.Draws || bytes.EqualFold(v.raw, []byte("image"))
}

func askTier(r *Request, v value)    { setTier(&r.ServiceTier, v) }
func readAgent(r *Request, v value)  { r.Agent, r.Stored, r.Stateful = v.name(), true, true }
func usesStored(r *Request, _ value) { r.Stored, r.Stateful = true, true }
func usesState(r *Request, _ value)  { r.Stateful = true }
func usesTools(r *Request, _ value)  { r.Tools.Any = true }
func usesHosted(r *Request, _ value) { r.Tools.Hosted = true }
func usesSearch(r *Request, _ value) { r.Tools.Hosted, r.Tools.Search = true, true }

// maxModels bounds the other models that one request reserves for.
const maxModels = 8

func usesModel(r *Request, v value) {
	if name := v.name(); name != "" && len(r.Tools.Models) < maxModels {
		r.Tools.Models = append(r.Tools.Models, name)
	}
}

// requestCount reads a limit. Some servers take -1 for none.
func requestCount(raw []byte) (int64, bool) {
	if len(raw) == 0 || len(raw) > maxKey || raw[0] < '0' || raw[0] > '9' {
		return 0, false
	}
	n, err := strconv.ParseFloat(string(raw), 64)
	return int64(min(n, MaxTokens)), err == nil || errors.Is(err, strconv.ErrRange)
}

// looksEncoded tells a data URL or base64 from text by how it starts.
func looksEncoded(raw []byte) bool {
	const shortest, sample = 64, 256
	head := raw[:min(len(raw), sample)]
	if bytes.HasPrefix(head, []byte("data:")) {
		return bytes.Contains(head, []byte(";base64,"))
	}
	for _, c := range head {
		if (!isScalar(c) || c == '.') && c != '/' && c != '=' && c != '_' && c != '\\' {
			return false
		}
	}
	return len(head) >= shortest
}
