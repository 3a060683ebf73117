package wire

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
)

// WithModel returns a copy of the body that r was read from, for another model.
func (r *Request) WithModel(body []byte, model string) []byte {
	if r.boundary != "" {
		return formWithModel(body, r.boundary, model)
	}
	return WithModel(body, model)
}

// WithModel returns a copy of a valid JSON body that names another model,
// or body itself if it names none.
func WithModel(body []byte, model string) []byte {
	quoted, err := json.Marshal(model)
	if err != nil {
		return body
	}
	var edited []byte
	copied := 0
	// Every "model" is replaced: servers differ on which of two they read.
	members(body, func(key string, from, to int) {
		if key == "model" {
			edited = append(append(edited, body[copied:from]...), quoted...)
			copied = to
		}
	})
	if edited == nil {
		return body
	}
	return append(edited, body[copied:]...)
}

// WithStreamUsage returns a copy of a valid chat request's body that asks for
// usage at the end of the stream, or body itself if it has said either way.
func WithStreamUsage(body []byte) []byte {
	const option = `"include_usage":true`
	from, to := 0, 0
	members(body, func(key string, valueFrom, valueTo int) {
		if key == "stream_options" {
			from, to = valueFrom, valueTo
		}
	})
	switch options := body[from:to]; {
	case to == 0:
		return withMember(body, `"stream_options":{`+option+`}`)
	case options[0] != '{':
		return slices.Concat(body[:from], []byte("{"+option+"}"), body[to:])
	case gjson.GetBytes(options, "include_usage").Exists():
		return body
	default:
		return slices.Concat(body[:from], withMember(options, option), body[to:])
	}
}

// members visits an object's keys with the offsets of their values.
func members(object []byte, visit func(key string, from, to int)) {
	open := max(bytes.IndexByte(object, '{'), 0)
	gjson.ParseBytes(object[open:]).ForEach(func(key, value gjson.Result) bool {
		if from := open + value.Index; value.Raw != "" && from+len(value.Raw) <= len(object) {
			visit(key.Str, from, from+len(value.Raw))
		}
		return true
	})
}

func withMember(object []byte, member string) []byte {
	inside := bytes.IndexByte(object, '{') + 1
	if !bytes.HasPrefix(bytes.TrimSpace(object[inside:]), []byte("}")) {
		member += ","
	}
	return slices.Concat(object[:inside], []byte(member), object[inside:])
}
