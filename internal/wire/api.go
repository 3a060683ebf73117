package wire

import (
	"cmp"
	"slices"
	"strings"
)

// An api describes one provider's formats; each has a file. Compatible servers and
// gateways mix them, so all are merged and any body is read by all of them at once.
//
// Paths in JSON are dotted, and several are divided by spaces. An array's elements
// stand at the array's own path.
type api struct {
	operations []operation

	// request holds settings and tools, by their paths from the top. Only those
	// inside a tool or the prompt count as text too.
	request []requestField
	// prompt holds what may stand at any depth of the prompt.
	prompt []requestField
	// media, maybeMedia and opaque name keys of the prompt that are not weighed as text:
	// an item of media; one if it looks encoded; and encrypted text.
	media, maybeMedia, opaque string
	// definitions are top-level keys under which everything is text, and settings
	// those that are no text at all.
	definitions, settings string
	requestHeaders        []requestField

	// usageAt, openingAt and closingAt say where usage objects stand: any, one that
	// comes before the output, and one that is the last word.
	usageAt, openingAt, closingAt string
	// usage holds paths inside any usage object, and reply those from the top.
	usage, reply []replyField
	// text is where streamed output stands, stop what marks its end, and failure an error.
	text, stop, failure string
	replyHeaders        []replyField
}

var apis = []*api{&openAI, &responses, &compatible, &anthropic, &google, &bedrock, &cohere, &openAIMedia, &mistral}

// An operation is what some endings of a URL's path stand for.
type operation struct {
	paths     string // * is any one segment
	kind      Kind
	creates   bool
	versioned bool   // each path starts with the API's version
	provider  string // keeps it to that provider's hosts
	defaults  func(*Request)
}

type (
	requestReadFunc func(*Request, value)
	replyReadFunc   func(*document, value)
)

type requestField struct {
	paths string
	read  requestReadFunc
}

// A replyField's path may end in "{}" for the raw JSON that stands there, in "?" to be
// told only that something does, or in "[]" to be told so of each element.
type replyField struct {
	paths string
	read  replyReadFunc
}

var (
	operations     = mergeOperations()
	requestRoot    = mergeRequests()
	replyRoot      = mergeReplies()
	requestHeaders = gather(func(a *api) []requestField { return a.requestHeaders })
	replyHeaders   = gather(func(a *api) []replyField { return a.replyHeaders })
)

func gather[T any](part func(*api) []T) (all []T) {
	for _, a := range apis {
		all = append(all, part(a)...)
	}
	return all
}

// mergeOperations lists them by their last segment, the most specific first.
func mergeOperations() map[string][]operation {
	byLast := make(map[string][]operation)
	for _, op := range gather(func(a *api) []operation { return a.operations }) {
		for path := range strings.FieldsSeq(op.paths) {
			_, last := splitLast(path)
			op.paths = path
			byLast[last] = append(byLast[last], op)
		}
	}
	for _, list := range byLast {
		slices.SortStableFunc(list, func(a, b operation) int {
			return cmp.Or(strings.Count(b.paths, "/")-strings.Count(a.paths, "/"), len(b.provider)-len(a.provider))
		})
	}
	return byLast
}

func mergeRequests() *place {
	plain, prompt := &place{role: roleText, keyIsText: true}, &place{role: roleText, keyIsText: true}
	plain.other, prompt.other = plain, prompt
	// These are copied before the prompt has its fields, so they lead back to it for all keys.
	for _, a := range apis {
		prompt.each(a.media, func(p *place) { *p = place{role: roleMedia, whole: true} })
		prompt.each(a.maybeMedia, func(p *place) { *p = place{role: roleMaybeMedia, other: prompt} })
		prompt.each(a.opaque, func(p *place) { *p = place{role: roleOpaque, other: prompt} })
	}
	addReaders(prompt, gather(func(a *api) []requestField { return a.prompt }))
	for _, f := range slices.Concat(prompt.fields[:]...) {
		if f.to.role == roleMaybeMedia {
			f.to.fields = prompt.fields
		}
	}

	root := &place{other: prompt}
	for _, a := range apis {
		root.each(a.definitions, func(p *place) { *p = place{role: roleText, other: plain} })
		root.each(a.settings, func(p *place) { *p = place{other: p.other} })
	}
	root.each("images image inputImage", func(p *place) { *p = place{role: roleMaybeMedia, fields: prompt.fields, other: prompt} })
	addReaders(root, gather(func(a *api) []requestField { return a.request }))
	return root
}

func addReaders(root *place, fields []requestField) {
	for _, f := range fields {
		root.each(f.paths, func(p *place) {
			if p.role = cmp.Or(p.role, roleField); p.inRequest == nil {
				p.inRequest = f.read
				return
			}
			earlier := p.inRequest
			p.inRequest = func(r *Request, v value) {
				earlier(r, v)
				f.read(r, v)
			}
		})
	}
}

func mergeReplies() *place {
	root, usage := new(place), new(place)
	addReplyReaders(usage, gather(func(a *api) []replyField { return a.usage }))
	mark := func(paths string, r role) { root.each(paths, func(p *place) { p.role, p.whole = r, r == roleError }) }
	for _, a := range apis {
		mark(a.text, roleText)
		mark(a.stop, roleStop)
		mark(a.failure, roleError)
		for i, paths := range [...]string{a.usageAt, a.openingAt, a.closingAt} {
			root.each(paths, func(p *place) { p.role, p.fields = roleUsage+role(i), usage.fields })
		}
	}
	// These spell out an error that has no object of its own.
	mark("type", roleType)
	mark("code", roleCode)
	mark("message", roleMessage)
	mark("bytes", roleEncodedEvent)
	addReplyReaders(root, gather(func(a *api) []replyField { return a.reply }))
	return root
}

func addReplyReaders(root *place, fields []replyField) {
	for _, f := range fields {
		for path := range strings.FieldsSeq(f.paths) {
			p := root.at(strings.TrimRight(path, "{}[]?"))
			if p.inReply != nil {
				panic("wire: two readers for " + path)
			}
			p.role, p.inReply, p.whole = cmp.Or(p.role, roleField), f.read, strings.ContainsAny(path, "{?")
			if strings.ContainsAny(path, "?[") {
				p.role = rolePresence
			}
		}
	}
}
