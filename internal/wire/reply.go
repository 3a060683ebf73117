package wire

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/llmsched/llmsched/spendcap"
)

// A Reply reads a successful reply's body as it passes. It is not safe for
// concurrent use.
type Reply struct {
	tally    tally
	events   events
	lines    lineReader
	frames   *frameReader // nil unless the body is Amazon's event stream
	inflater *inflater    // nil unless the body is compressed
	declared bool         // the content type is that of a stream
	media    bool         // or that of a sound or picture, which says nothing of its cost
	counted  bool         // the headers gave the counts

	kept []byte
	keep int
}

// A Result is what a reply said, as far as it was read.
type Result struct {
	// Usage holds the last counts given by whole events.
	Usage Usage
	// Counts holds the other units, and Passes the work that Usage leaves out. Neither
	// may be changed.
	Counts []spendcap.Count
	Passes []Pass
	Terms
	// Cost is what the reply says that it cost, if HasCost is set.
	Cost    spendcap.Money
	HasCost bool
	// HasCacheTTL says that the reply tells cache writes apart by how long they last.
	HasCacheTTL bool
	// Garbled says that counts were left out because one of them was no count.
	Garbled bool
	// Body is the whole body, if it was asked for and has ended.
	Body []byte
	// HasInput and HasOutput tell a count of zero from none.
	HasInput, HasOutput bool
	// Final says that the counts are the provider's last word.
	Final bool
	// Ended says that the model finished, whether or not it gave counts.
	Ended bool
	// Stream says that the body was a stream of events.
	Stream bool
	// Unreadable says that the body is corrupt or in an unknown encoding, so
	// that it may hold more than was seen.
	Unreadable bool
	// SeenOutput is a high estimate of the tokens in the streamed text.
	SeenOutput int64
	// LeastOutput is a low one: a token for each event that held text.
	LeastOutput int64
	// Error is the first error inside the body, if any.
	Error *Error
}

// Terms are what a reply says about its price, besides counts. Each may be empty.
type Terms struct {
	Model     string
	Fallback  string // the model that answered after another had declined
	RequestID string
	// ServiceTier and Speed are [Standard] or a label. Region is empty for anywhere.
	ServiceTier, Speed spendcap.ServiceTier
	Region             string
	// Uncertain says that the counts do not settle what is billed.
	Uncertain bool
}

// A Pass is a further run of a model within one request.
type Pass struct {
	Model  string // empty for the request's own
	Usage  Usage
	Counts []spendcap.Count
}

var spareReplies = sync.Pool{New: func() any { return new(Reply) }}

// NewReply returns a reader for a body with these headers.
func NewReply(h http.Header) *Reply {
	r := spareReplies.Get().(*Reply)
	r.events.init(&r.tally)
	r.lines.events = &r.events
	contentType := strings.ToLower(first(h, "Content-Type"))
	if strings.HasPrefix(contentType, "application/vnd.amazon.eventstream") {
		r.frames = newFrameReader(&r.events)
	}
	kind, subtype, _ := strings.Cut(contentType, "/")
	r.declared = r.frames != nil || strings.HasPrefix(subtype, "event-stream") || strings.HasPrefix(subtype, "stream+json")
	r.media = kind == "audio" || kind == "image" || kind == "video"
	r.readHeaders(h)
	if encoding := contentEncoding(h); encoding != "" {
		r.inflater = newInflater(encoding, r.writePlain)
	}
	return r
}

func (r *Reply) readHeaders(h http.Header) {
	doc := &r.events.doc
	for _, f := range replyHeaders {
		if text := first(h, f.paths); text != "" {
			f.read(doc, value{'"', []byte(text)})
		}
	}
	r.counted = doc.update(&r.tally)
	doc.reset()
	r.tally.RequestID = RequestID(h)
}

// RequestID returns the provider's name for a request, if a reply's headers give it.
func RequestID(h http.Header) string {
	for _, name := range [...]string{"X-Request-Id", "Request-Id", "X-Amzn-Requestid", "Apim-Request-Id", "X-Generation-Id", "Mistral-Correlation-Id"} {
		if id := first(h, name); id != "" {
			return id
		}
	}
	return ""
}

// KeepBody asks for Result.Body, if it has no more than limit bytes once decompressed.
func (r *Reply) KeepBody(limit int) { r.keep, r.kept = limit+1, []byte{} }

// Write takes the next bytes of the body, as they came. It keeps no reference to p.
func (r *Reply) Write(p []byte) {
	if r.inflater != nil {
		r.inflater.write(p)
	} else {
		r.writePlain(p)
	}
}

func (r *Reply) writePlain(p []byte) {
	r.kept = appendUpTo(r.kept, p, r.keep)
	switch {
	case r.frames != nil:
		r.frames.write(p)
	case !r.media:
		r.lines.write(p)
	}
}

// Finish ends the reading, after which the Reply must not be used. eof says that
// the body ended, rather than broke or was abandoned.
func (r *Reply) Finish(eof bool) Result {
	readable := true
	if r.inflater != nil {
		err := r.inflater.close()
		readable = err == nil || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
		eof = eof && err == nil
	}
	result := r.result(eof, readable)
	if eof && len(r.kept) < r.keep {
		result.Body = r.kept
	}
	// Small buffers are worth keeping for the next reply.
	value := r.events.value.raw
	if *r = (Reply{}); cap(value) <= maxLabel {
		r.events.value.raw = value[:0]
	}
	spareReplies.Put(r)
	return result
}

// SoFar returns what Finish would if the body were abandoned now. For a
// compressed body that is not known until Finish.
func (r *Reply) SoFar() (Result, bool) {
	if r.inflater != nil {
		return Result{}, false
	}
	return r.result(false, true), true
}

func (r *Reply) result(eof, readable bool) Result {
	between := !r.events.scanner.started()
	if r.frames != nil {
		between, readable = r.frames.between(), readable && r.frames.part != outOfStep
	}
	t := &r.tally
	stream := r.declared || r.lines.sawData
	current := t.current || r.counted && !stream
	ended := t.stopped || t.closing && current || between && (eof || !stream && current)
	usage, consistent := t.counts.usage(t.units)
	terms := t.Terms
	terms.Uncertain = terms.Uncertain || !consistent || t.counts.lacksUpstream()
	return Result{
		Usage:       usage,
		Counts:      t.disjointUnits(),
		Passes:      t.passes,
		Terms:       terms,
		Cost:        t.counts.cost(),
		HasCost:     t.counts.has(statedCost) && !t.counts.lacksUpstream(),
		HasCacheTTL: t.counts.has(briefCacheWrite) || CountOf(t.units, spendcap.HourCacheWriteTokens) > 0,
		Garbled:     t.garbled,
		HasInput:    t.counts.hasInput() || t.counts.has(total),
		HasOutput:   t.counts.hasOutput(),
		Final:       current && ended && (t.failure == nil || t.closing || !stream),
		Ended:       ended,
		Stream:      stream,
		Unreadable:  !readable,
		SeenOutput:  max(t.text.tokens(), t.written),
		LeastOutput: t.written,
		Error:       t.failure,
	}
}

// first is Header.Get for a name already in canonical form.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
