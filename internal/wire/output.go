package wire

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/tidwall/gjson"
)

// A Signal says what a piece of a stream holds.
type Signal uint8

// The signals.
const (
	Quiet  Signal = iota // keep-alives, and events that only announce a reply
	Failed               // what looks like an error; a Reply can tell for sure
	Output               // anything else, so that output in a new form is never held up
)

// keptLine is how much of a line is looked at. An event names its type well within it.
const keptLine = 4 << 10

// An OutputDetector finds where a stream's output begins. The zero value is ready.
type OutputDetector struct {
	line    []byte
	notice  bool // the current event is named as an announcement
	foreign bool // the stream is not server-sent events
}

// Write takes the next bytes, and returns the first signal in them that is not Quiet.
func (p *OutputDetector) Write(data []byte) (signal Signal) {
	for len(data) > 0 && !p.foreign {
		end := bytes.IndexAny(data, "\r\n")
		piece := data
		if end >= 0 {
			piece = data[:end]
		}
		p.line = append(p.line, piece[:min(len(piece), keptLine-len(p.line))]...)
		line := bytes.TrimSpace(bytes.TrimPrefix(p.line, []byte(byteOrderMark)))
		if p.foreign = !mayBeField(line); p.foreign || end < 0 {
			break
		}
		if name, ok := bytes.CutPrefix(line, []byte("event:")); ok {
			p.notice = slices.Contains(announcements, string(bytes.TrimSpace(name)))
		} else if event, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			if !p.notice && signal == Quiet {
				signal = signalOf(bytes.TrimSpace(event))
			}
			p.notice = false
		}
		p.line, data = p.line[:0], data[end+1:]
	}
	if !p.foreign || signal != Quiet {
		return signal
	}
	if data = skipAmazonStart(data); len(bytes.TrimSpace(data)) == 0 {
		return Quiet
	}
	if start := data[:min(len(data), 128)]; bytes.Contains(start, []byte(`"error"`)) || bytes.Contains(start, []byte(":exception-type")) {
		return Failed
	}
	return Output
}

// skipAmazonStart passes over the frame that announces a reply in Amazon's event stream:
// Converse's, or Anthropic's message_start in base64. One that comes in pieces counts as output.
func skipAmazonStart(data []byte) []byte {
	if len(data) < preludeSize || int64(binary.BigEndian.Uint32(data)) > int64(len(data)) {
		return data
	}
	frame := data[:binary.BigEndian.Uint32(data)]
	if bytes.Contains(frame, []byte("\x0cmessageStart")) || bytes.Contains(frame, []byte(`"bytes":"eyJ0eXBlIjoibWVzc2FnZV9zdGFydC`)) {
		return data[len(frame):]
	}
	return data
}

func mayBeField(line []byte) bool {
	return slices.ContainsFunc([]string{"data:", "event:", ":", "id:", "retry:", byteOrderMark}, func(name string) bool {
		n := min(len(line), len(name))
		return string(line[:n]) == name[:n]
	})
}

var announcements = []string{
	"ping", "keepalive", "message_start", "content_block_start", "message-start", "content-start",
	"response.created", "response.queued", "response.in_progress", "response.output_item.added", "response.content_part.added",
}

func signalOf(event []byte) Signal {
	doc := gjson.ParseBytes(event)
	switch kind := doc.Get("type").Str; {
	case len(event) == 0 || slices.Contains(announcements, kind):
		return Quiet
	case kind == "error" || kind == "response.failed" || doc.Get("object").Str == "error" || !isEmpty(doc.Get("error")):
		return Failed
	}
	choices := doc.Get("choices")
	if !choices.IsArray() || !gjson.ValidBytes(event) {
		return Output
	}
	for _, choice := range choices.Array() {
		said := !isEmpty(choice.Get("finish_reason")) || !isEmpty(choice.Get("text")) || choice.Get("message").Exists()
		choice.Get("delta").ForEach(func(key, value gjson.Result) bool {
			said = said || key.Str != "role" && !isEmpty(value)
			return !said
		})
		if said {
			return Output
		}
	}
	return Quiet
}

func isEmpty(value gjson.Result) bool {
	return slices.Contains([]string{"", "null", `""`, "[]", "{}"}, value.Raw)
}
