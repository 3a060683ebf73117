package wire

import "bytes"

const byteOrderMark = "\xEF\xBB\xBF"

type lineState uint8

const (
	atLineStart lineState = iota
	inFieldName
	inEventName
	inData
	inSkippedLine
	inBareJSON
)

// A lineReader takes server-sent events, and JSON that stands where a line
// could start. That covers plain replies, arrays and lines of JSON, and the
// bare error that Gemini puts into a stream, whatever the content type says.
type lineReader struct {
	events  *events
	state   lineState
	afterCR bool
	sawData bool    // the reply is an event stream
	word    [8]byte // the start of a field's name or value
	wordLen int
}

func (l *lineReader) write(p []byte) {
	for len(p) > 0 {
		switch l.state {
		case atLineStart:
			p = l.startLine(p)
		case inFieldName:
			p = l.readFieldName(p)
		case inBareJSON:
			p = p[l.events.scanner.scan(p):]
			if l.events.scanner.stopped() {
				l.endBareJSON()
			}
		default:
			p = l.readValue(p)
		}
	}
}

func (l *lineReader) startLine(p []byte) []byte {
	c, afterCR := p[0], l.afterCR
	l.afterCR = c == '\r'
	switch c {
	case '\n', '\r':
		if c == '\r' || !afterCR {
			l.events.reset()
			l.events.label = ""
		}
	case ' ', '\t', byteOrderMark[0], byteOrderMark[1], byteOrderMark[2]:
	case '{', '[':
		l.events.reset()
		l.state = inBareJSON
		return p
	default:
		l.state, l.wordLen = inFieldName, 0
		return p
	}
	return p[1:]
}

func (l *lineReader) endBareJSON() {
	// An object nested in a malformed document must not pass for a document,
	// so such a reply is read no further.
	if l.events.scanner.state == malformed {
		l.state = inSkippedLine
		l.events.scanner.root = new(place)
	} else {
		l.state = atLineStart
		l.events.reset()
	}
}

func (l *lineReader) readFieldName(p []byte) []byte {
	for i, c := range p {
		if c != ':' && c != '\n' && c != '\r' && l.wordLen < len(l.word) {
			l.word[l.wordLen] = c
			l.wordLen++
			continue
		}
		name := l.word[:l.wordLen]
		l.state, l.wordLen = inSkippedLine, 0
		switch {
		case c != ':':
			return p[i:]
		case string(name) == "event":
			l.state = inEventName
		case string(name) == "data":
			l.state, l.sawData = inData, true
			// Some servers put no blank line between events.
			if l.events.scanner.stopped() {
				l.events.reset()
			}
		}
		return p[i+1:]
	}
	return nil
}

func (l *lineReader) readValue(p []byte) []byte {
	end := lineEnd(p)
	if l.state != inSkippedLine {
		l.keepWord(p[:end])
	}
	if l.state == inData {
		// The line end goes too: it separates the lines of one event's data.
		l.events.scanner.scan(p[:min(end+1, len(p))])
	}
	if end == len(p) {
		return nil
	}
	if l.state == inEventName && string(l.word[:l.wordLen]) == "error" {
		l.events.label = "error"
	}
	l.state, l.afterCR = atLineStart, p[end] == '\r'
	return p[end+1:]
}

func (l *lineReader) keepWord(value []byte) {
	for l.wordLen == 0 && len(value) > 0 && value[0] == ' ' {
		value = value[1:]
	}
	const done = "[DONE]"
	l.wordLen += copy(l.word[l.wordLen:], value)
	if l.state == inData && l.wordLen >= len(done) && string(l.word[:len(done)]) == done {
		l.events.tally.stopped = true
	}
}

// lineEnd returns the offset of the first CR or LF, or len(p). It looks a
// window at a time, so that lines which end in only one of the two do not each
// cost a search of all of p for the other.
func lineEnd(p []byte) int {
	const window = 512
	for from := 0; from < len(p); from += window {
		part := p[from:min(from+window, len(p))]
		end := bytes.IndexByte(part, '\n')
		if end >= 0 {
			part = part[:end]
		}
		if cr := bytes.IndexByte(part, '\r'); cr >= 0 {
			end = cr
		}
		if end >= 0 {
			return from + end
		}
	}
	return len(p)
}
