package wire

import "bytes"

const (
	maxDepth = 10_000 // as encoding/json
	maxKey   = 256    // longer than any key of interest, however it is escaped
)

// A sink receives the values that stand at places with a role.
type sink interface {
	// begin announces a value by its first byte.
	begin(at *place, first byte)
	// piece gives the next bytes of that value: a string's contents, still
	// escaped, a number or literal, or the raw JSON at a whole place.
	piece(at *place, raw []byte)
	// end says that a document has closed. Until then nothing in it is known
	// to be complete.
	end()
}

type scanState uint8

const (
	wantValue scanState = iota
	wantFirstValue
	wantKey
	wantFirstKey
	wantColon
	wantComma
	inKey
	inString
	inScalar
	finished
	malformed
)

type container struct {
	at     *place
	closer byte
}

// A scanner walks one JSON object, or an array of them, that arrives in pieces.
// It checks the structure and leaves strings and scalars to the sink. Its
// memory depends on nesting alone.
type scanner struct {
	sink  sink
	root  *place
	state scanState
	at    *place // of the value being read or expected; nil if of no interest
	stack []container

	escaped bool   // the last piece ended in a backslash
	key     []byte // a key that has escapes or is split between pieces

	raw      *place // the whole place being passed on, if any
	rawDepth int
	rawFrom  int // where it starts in the current piece

	shallow [8]container
}

func (s *scanner) init(root *place, to sink) {
	s.root, s.sink, s.stack = root, to, s.shallow[:0]
	s.reset()
}

// reset drops the document in progress.
func (s *scanner) reset() {
	s.state, s.at, s.stack = wantValue, s.root, s.stack[:0]
	s.escaped, s.key, s.raw = false, s.key[:0], nil
}

func (s *scanner) stopped() bool { return s.state >= finished }

// started reports whether a document is open or malformed.
func (s *scanner) started() bool { return len(s.stack) > 0 || s.state == malformed }

// scan reads p up to the end of the document and returns how much it used.
func (s *scanner) scan(p []byte) int {
	i := 0
	s.rawFrom = 0
	for i < len(p) && !s.stopped() {
		switch s.state {
		case inKey:
			i = s.scanKey(p, i)
		case inString:
			i = s.scanString(p, i)
		case inScalar:
			i = s.scanScalar(p, i)
		default:
			i = s.scanPunctuation(p, i)
		}
	}
	if s.raw != nil {
		s.sink.piece(s.raw, p[s.rawFrom:i])
	}
	return i
}

// scanPunctuation reads on until a key, string or scalar starts.
func (s *scanner) scanPunctuation(p []byte, i int) int {
	for ; i < len(p) && s.state < inKey; i++ {
		switch c := p[i]; {
		case isSpace(c):
		case s.state == wantColon && c == ':':
			s.state = wantValue
		case s.state == wantComma && c == ',':
			s.nextMember()
		case (s.state == wantKey || s.state == wantFirstKey) && c == '"':
			s.state = inKey
		case c == '}' || c == ']':
			s.closeContainer(p, i)
		case s.state == wantValue || s.state == wantFirstValue:
			if s.beginValue(c, i); s.state == inScalar {
				return i
			}
		default:
			s.state = malformed
		}
	}
	return i
}

func (s *scanner) nextMember() {
	if top := s.stack[len(s.stack)-1]; top.closer == ']' {
		s.state, s.at = wantValue, top.at
	} else {
		s.state = wantKey
	}
}

func (s *scanner) beginValue(c byte, i int) {
	if s.at != nil && s.at.role != noRole {
		s.sink.begin(s.at, c)
	}
	switch {
	case c == '{':
		s.openContainer('}', wantFirstKey, i)
	case c == '[':
		s.openContainer(']', wantFirstValue, i)
	case len(s.stack) == 0:
		s.state = malformed
	case c == '"':
		s.state = inString
	case isScalar(c):
		s.state = inScalar
	default:
		s.state = malformed
	}
}

func (s *scanner) openContainer(closer byte, next scanState, i int) {
	if len(s.stack) == maxDepth {
		s.state = malformed
		return
	}
	if s.at != nil && s.at.whole {
		s.raw, s.rawDepth, s.rawFrom = s.at, len(s.stack), i
		s.at = nil
	}
	s.stack = append(s.stack, container{s.at, closer})
	s.state = next
}

func (s *scanner) closeContainer(p []byte, i int) {
	depth := len(s.stack) - 1
	mayClose := s.state == wantComma || s.state == wantFirstKey || s.state == wantFirstValue
	if !mayClose || s.stack[depth].closer != p[i] {
		s.state = malformed
		return
	}
	closed := s.stack[depth]
	s.stack, s.state = s.stack[:depth], wantComma
	if s.raw != nil && s.rawDepth == depth {
		s.sink.piece(s.raw, p[s.rawFrom:i+1])
		s.raw = nil
	}
	if closed.at == s.root && closed.closer == '}' {
		s.sink.end()
	}
	if depth == 0 {
		s.state = finished
	}
}

func (s *scanner) scanKey(p []byte, i int) int {
	// Nearly every key is short, whole and free of escapes.
	end := i
	for end < len(p) && p[end] != '"' && p[end] != '\\' {
		end++
	}
	if end < len(p) && p[end] == '"' && len(s.key) == 0 {
		s.follow(p[i:end], p[i:end])
		return end + 1
	}

	n, closed := s.stringEnd(p[i:])
	if s.key = appendUpTo(s.key, p[i:i+n], maxKey); !closed {
		return len(p)
	}
	s.follow(unescape(s.key), p[i:i+n])
	s.key = s.key[:0]
	return i + n + 1
}

// follow moves to the place behind a key.
func (s *scanner) follow(key, raw []byte) {
	s.state, s.at = wantColon, nil
	if parent := s.stack[len(s.stack)-1].at; parent != nil {
		if s.at = parent.child(key); s.at != nil && s.at.keyIsText {
			s.sink.piece(keyText, raw)
		}
	}
}

func (s *scanner) scanString(p []byte, i int) int {
	n, closed := s.stringEnd(p[i:])
	s.emit(p[i : i+n])
	if !closed {
		return len(p)
	}
	s.state = wantComma
	return i + n + 1
}

func (s *scanner) scanScalar(p []byte, i int) int {
	from := i
	for i < len(p) && isScalar(p[i]) {
		i++
	}
	s.emit(p[from:i])
	if i < len(p) {
		s.state = wantComma
	}
	return i
}

func (s *scanner) emit(raw []byte) {
	if s.at != nil && s.at.role != noRole && len(raw) > 0 {
		s.sink.piece(s.at, raw)
	}
}

// stringEnd returns how much of p, which is not empty, belongs to the open
// string, and whether the closing quote follows.
func (s *scanner) stringEnd(p []byte) (n int, closed bool) {
	if s.escaped {
		s.escaped, n = false, 1
	}
	for {
		quote := bytes.IndexByte(p[n:], '"')
		if quote < 0 {
			s.escaped = endsInEscape(p[n:])
			return len(p), false
		}
		if !endsInEscape(p[n : n+quote]) {
			return n + quote, true
		}
		n += quote + 1
	}
}

// endsInEscape reports whether p ends in an odd number of backslashes.
func endsInEscape(p []byte) bool {
	i := len(p)
	for i > 0 && p[i-1] == '\\' {
		i--
	}
	return (len(p)-i)%2 == 1
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

// isScalar is lenient: some servers write NaN or -Infinity among log
// probabilities, and their usage is good all the same.
func isScalar(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' || c == '-' || c == '.' || c == '+'
}
