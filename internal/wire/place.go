package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// A role says what a value means to the sink. Values without one are skipped.
type role uint8

const (
	noRole role = iota
	roleText
	roleField // it means only what the place's reader makes of it

	// In requests.
	roleMedia
	roleMaybeMedia
	roleOpaque

	// In replies.
	rolePresence // its reader is told that it is there, and none of it is kept
	roleUsage
	roleOpeningUsage
	roleClosingUsage
	roleError
	roleType
	roleCode
	roleMessage
	roleStop
	roleEncodedEvent
)

// A place is a position in a JSON document. An array is transparent: its
// elements stand at the place of the array itself.
type place struct {
	role      role
	whole     bool        // the sink gets an object or array here as raw JSON
	keyIsText bool        // the key that leads here is part of a prompt
	fields    *fieldTable // shared between places, and so copied before a change
	other     *place      // where keys outside fields lead

	inRequest requestReadFunc
	inReply   replyReadFunc
}

// A fieldTable groups fields by the length of their keys, so that a search compares few.
type fieldTable [8][]field

// with returns a copy of t, which may be nil, in which key leads to the given place.
func (t *fieldTable) with(key string, to *place) *fieldTable {
	changed := *cmp.Or(t, new(fieldTable))
	group := &changed[len(key)%len(changed)]
	*group = slices.DeleteFunc(slices.Clone(*group), func(f field) bool { return f.key == key })
	*group = append(*group, field{key, to})
	return &changed
}

type field struct {
	key string
	to  *place
}

// keyText is where the keys of a prompt stand.
var keyText = &place{role: roleText}

// at returns the place at a dotted path, and adds it if need be. Each place on the
// way is copied first, since several paths may lead to one.
func (p *place) at(path string) *place {
	for key := range strings.SplitSeq(path, ".") {
		next := new(place)
		if old := p.child([]byte(key)); old != nil {
			*next = *old
		}
		p.fields = p.fields.with(key, next)
		p = next
	}
	return p
}

// each calls visit for the place at each of some paths, which spaces divide.
func (p *place) each(paths string, visit func(*place)) {
	for path := range strings.FieldsSeq(paths) {
		visit(p.at(path))
	}
}

// A value is what a reader is given: a string's contents, a number or literal, or raw
// JSON at a whole place. Elsewhere an object has no bytes. It is never null.
type value struct {
	first byte
	raw   []byte
}

func (v value) is(text string) bool { return string(v.raw) == text }

// maxName bounds the names of models and requests.
const maxName = 256

// name returns a string that is short enough to be one, or "".
func (v value) name() string {
	if v.first != '"' || len(v.raw) > maxName {
		return ""
	}
	return string(unescape(v.raw))
}

// child returns the place behind key, or nil if nothing there is of interest.
func (p *place) child(key []byte) *place {
	if p.fields == nil {
		return p.other
	}
	for _, f := range p.fields[len(key)%len(p.fields)] {
		if f.key == string(key) {
			return f.to
		}
	}
	return p.other
}

// unescape decodes the contents of a JSON string. What cannot be decoded is
// returned as it stands.
func unescape(raw []byte) []byte {
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw
	}
	var text string
	if json.Unmarshal([]byte(`"`+string(raw)+`"`), &text) != nil {
		return raw
	}
	return []byte(text)
}

// appendUpTo appends as much of more as keeps buf within limit.
func appendUpTo(buf, more []byte, limit int) []byte {
	return append(buf, more[:min(len(more), limit-len(buf))]...)
}
