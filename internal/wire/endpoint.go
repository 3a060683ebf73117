package wire

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Kind says how an endpoint is billed.
type Kind uint8

// The kinds of endpoint. One that is not known counts as Unmetered.
const (
	Unmetered  Kind = iota // may be billed, but not in a way that can be read here
	Free                   // never billed
	Chat                   // OpenAI chat and text completions, and compatible servers
	Generation             // any other API that writes text
	Embedding              // takes tokens and writes none
	Cache                  // the same, and then pays for keeping them
	Rerank
	Image
	Video
	Speech
	Transcription
	OCR
)

// Writes reports whether the endpoint's output is text.
func (k Kind) Writes() bool { return k == Chat || k == Generation }

// An Endpoint is what a request's method and path say about it.
type Endpoint struct {
	Kind   Kind
	Stream bool   // the path asks for a stream
	Model  string // the model or deployment that the path names, if any
	// Deployment says that the account's owner chose that name.
	Deployment bool
	// Generic says that the path serves models of any kind. See [Endpoint.KindFor].
	Generic bool
	// Creates says that the request makes something that lasts, such as a video.
	Creates bool

	path               string // escaped
	operation          int    // where the API's own part of the path starts
	modelFrom, modelTo int
	defaults           func(*Request)
}

// Identify matches a request's path by its end, so that any prefix may stand
// before it. providerAt is asked about the paths that providers use in different ways.
func Identify(req *http.Request, providerAt func(host string) string) Endpoint {
	if req.Method != http.MethodPost {
		if req.Header.Get("Upgrade") != "" {
			return Endpoint{Kind: Unmetered}
		}
		return Endpoint{Kind: Free}
	}
	e := Endpoint{path: strings.TrimRight(req.URL.EscapedPath(), "/")}
	if hasDotSegment(req.URL.Path) {
		return e
	}
	parent, last := splitLast(e.path)
	if last == "token" && (parent == "" || strings.Contains(parent, "/oauth") || strings.Contains(parent, "/oidc")) {
		e.Kind = Free
	} else if !e.matchGoogle(parent, last) && !e.matchHosted(parent, last) && !e.matchAny(operations[last], req.URL, providerAt) {
		e.matchAny(operations["*"], req.URL, providerAt)
	}
	return e
}

// Custom returns the endpoint of a request that is known to be billed. The last
// segment of its path is taken for the operation.
func Custom(req *http.Request) Endpoint {
	e := Endpoint{Kind: Generation, path: strings.TrimRight(req.URL.EscapedPath(), "/")}
	parent, _ := splitLast(e.path)
	e.operation = len(parent)
	return e
}

// KindFor returns the endpoint's kind for a model, which at a generic one only the name tells.
func (e *Endpoint) KindFor(model string) Kind {
	if !e.Generic {
		return e.Kind
	}
	for _, family := range [...]struct {
		word string
		kind Kind
	}{{"embed", Embedding}, {"rerank", Rerank}, {"imagen", Image}, {"imagegeneration", Image}, {"image-generator", Image}, {"canvas", Image}, {"stability.", Image}} {
		if strings.Contains(model, family.word) {
			return family.kind
		}
	}
	return e.Kind
}

// hasDotSegment reports whether a server may take the path for another, with
// another model or price.
func hasDotSegment(path string) bool {
	if !strings.Contains(path, "/.") {
		return false
	}
	return slices.ContainsFunc(strings.Split(path, "/"), func(segment string) bool { return segment == "." || segment == ".." })
}

func splitLast(path string) (parent, last string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

func (e *Endpoint) matchAny(candidates []operation, u *url.URL, providerAt func(host string) string) bool {
	for i := range candidates {
		op := &candidates[i]
		parent, ok := cutPattern(e.path, op.paths)
		if !ok || op.provider != "" && op.provider != providerAt(u.Hostname()) {
			continue
		}
		e.Kind, e.Creates, e.defaults, e.operation = op.kind, op.creates, op.defaults, len(parent)
		if op.versioned {
			e.operation += len("/v1")
		}
		if above, name := splitLast(parent); strings.HasSuffix(above, "/deployments") {
			e.setModel(len(above)+1, name)
			e.Deployment = true
		}
		return true
	}
	return false
}

// cutPattern returns what stands before a path's ending. In pattern, * is any one segment.
func cutPattern(path, pattern string) (parent string, ok bool) {
	for pattern != "" {
		var want, got string
		pattern, want = splitLast(pattern)
		if path, got = splitLast(path); got == "" || want != got && want != "*" {
			return "", false
		}
	}
	return path, true
}

func (e *Endpoint) setModel(from int, escaped string) {
	e.modelFrom, e.modelTo, e.Model = from, from+len(escaped), escaped
	if name, err := url.PathUnescape(escaped); err == nil {
		e.Model = name
	}
}

// Path returns the escaped path of the same operation for another model and
// under another prefix. Either may be empty, which keeps what was there.
func (e Endpoint) Path(prefix, model string) string {
	head, tail := e.path[:e.operation], e.path[e.operation:]
	if model != "" && e.Model != "" {
		renamed := e.path[:e.modelFrom] + url.PathEscape(model)
		if e.modelFrom < e.operation {
			head = renamed
		} else {
			tail = renamed[e.operation:] + e.path[e.modelTo:]
		}
	}
	if prefix != "" {
		head = prefix
	}
	return head + tail
}
