package wire

import "github.com/llmsched/llmsched/spendcap"

const (
	maxKept  = 64 << 10 // of an error, or of a list that is read whole
	maxLabel = 1 << 10  // of a type, code or message
)

// A tally is what the whole events of a reply have said so far. Its slices are
// replaced and never changed, so that a copy of it stays as it was.
type tally struct {
	Terms
	counts  counts
	units   []spendcap.Count
	passes  []Pass
	text    scale
	written int64 // events that carried text; each is at least one token
	current bool  // no text has come since the counts, and they are not opening ones
	closing bool  // the counts came in a way that only final ones do
	stopped bool  // the model has said that it is finished
	garbled bool
	failure *Error

	searches int64 // that have had events of their own
}

// An events reader takes a reply's JSON documents one after another. What a
// document says reaches the tally only when the document closes.
type events struct {
	scanner scanner
	tally   *tally
	label   string // the framing's word that the next document is an error

	keeping bool // the value being read is of a type that its role wants
	hadText bool
	stop    bool
	doc     document
	reading *place // whose reader waits for the end of value
	value   value
	failure []byte
	kind    []byte
	code    []byte
	message []byte

	encoded *encodedEvents // nil unless events may be wrapped in base64
}

func (e *events) init(t *tally) {
	e.tally, e.doc.terms = t, &t.Terms
	e.scanner.init(replyRoot, e)
}

// reset drops whatever an unfinished document has said.
func (e *events) reset() {
	e.scanner.reset()
	e.clear()
}

func (e *events) clear() {
	e.hadText, e.stop = false, false
	e.doc.reset()
	e.reading = nil
	e.failure = e.failure[:0]
	e.kind, e.code, e.message = e.kind[:0], e.code[:0], e.message[:0]
}

func (e *events) begin(at *place, first byte) {
	e.deliver()
	e.keeping = first == '"'
	if at.inReply != nil && first != 'n' {
		e.beginField(at, first)
	}
	switch at.role {
	case roleUsage, roleOpeningUsage, roleClosingUsage:
		if first == '{' {
			e.doc.at = at.role
		}
	case roleError:
		if e.keeping = e.keeping || first == '{'; e.keeping {
			e.failure = e.failure[:0]
		}
	case roleCode:
		e.keeping = first != 'n'
	case roleText:
		e.tally.text.pending = 0
	case roleEncodedEvent:
		if e.keeping = e.keeping && e.encoded != nil; e.keeping {
			e.encoded.reset()
		}
	default:
	}
}

func (e *events) beginField(at *place, first byte) {
	switch {
	case first == '[' && !at.whole:
	case at.role == rolePresence, first == '{' && !at.whole:
		at.inReply(&e.doc, value{first: first})
	default:
		e.reading, e.value = at, value{first, e.value.raw[:0]}
	}
}

// deliver gives a reader its value, which is complete once anything else begins or ends.
func (e *events) deliver() {
	if at := e.reading; at != nil {
		e.reading = nil
		if len(e.value.raw) == maxKept {
			e.doc.impossible = true
		} else {
			at.inReply(&e.doc, e.value)
		}
	}
}

func (e *events) piece(at *place, raw []byte) {
	if at == e.reading {
		e.value.raw = appendUpTo(e.value.raw, raw, maxKept)
	}
	if !e.keeping {
		return
	}
	switch at.role {
	case roleText:
		// Text counts at once: the caller has it even if its event never ends.
		e.tally.text.add(raw)
		e.tally.current, e.hadText = false, true
	case roleError:
		e.failure = appendUpTo(e.failure, raw, maxKept)
	case roleType:
		e.kind = appendUpTo(e.kind, raw, maxLabel)
	case roleCode:
		e.code = appendUpTo(e.code, raw, maxLabel)
	case roleMessage:
		e.message = appendUpTo(e.message, raw, maxLabel)
	case roleStop:
		e.stop = true
	case roleEncodedEvent:
		e.encoded.write(raw)
	default:
	}
}

func (e *events) end() {
	e.deliver()
	t := e.tally
	e.hadText = e.hadText || e.doc.wrote
	if e.doc.update(t) {
		t.current = e.doc.at != roleOpeningUsage && !e.doc.partial
		// Running totals come with text; counts that follow it alone are the last.
		t.closing = e.doc.at == roleClosingUsage || !e.hadText && t.written > 0
	}
	if e.hadText {
		t.written++
	}
	t.stopped = t.stopped || e.stop || string(e.kind) == "message_stop"
	if t.failure == nil {
		t.failure = e.reportedError()
	}
	e.clear()
}

func (e *events) reportedError() *Error {
	if len(e.failure) > 0 {
		if failure := nestedError(e.failure); failure.Code != "" || failure.Message != "" || failure.Status != 0 {
			return &failure
		}
	}
	if e.label == "" && string(e.kind) != "error" {
		return nil
	}
	failure := &Error{Code: string(e.code), Message: string(unescape(e.message))}
	if failure.Code == "" {
		failure.Code = e.label
	}
	return failure
}
