package wire

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// An Error is a provider's account of a failure.
type Error struct {
	// Status is the HTTP status that the error names for itself, if any.
	Status int
	// Code is the most specific of the codes given.
	Code string
	// Type is the broader code, where there are two.
	Type    string
	Message string
	// RetryAfter is the wait that the body asks for.
	RetryAfter time.Duration
	// Header holds the rate-limit headers that the body carries.
	Header http.Header
}

// ParseError reads the body of a reply with an error status. A body in no known
// form becomes the message.
func ParseError(h http.Header, body []byte) Error {
	body = bytes.TrimSpace(bytes.TrimPrefix(plainStart(h, body), []byte(byteOrderMark)))
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("data:")))
	var e Error
	if gjson.ValidBytes(body) {
		doc := gjson.ParseBytes(body)
		if doc.IsArray() {
			doc = doc.Get("0")
		}
		if nested := doc.Get("error"); nested.IsObject() {
			e.read(nested)
		}
		e.read(doc)
	} else {
		e.Message = string(body)
	}
	// Such as "ThrottlingException:http://…" or "com.amazon.coral#ThrottlingException".
	if name, _, _ := strings.Cut(first(h, "X-Amzn-Errortype"), ":"); name != "" {
		e.Code = name
	}
	e.Code = e.Code[strings.LastIndexByte(e.Code, '#')+1:]
	e.trim()
	return e
}

// plainStart returns the first maxKept bytes of a body, decompressed.
func plainStart(h http.Header, body []byte) []byte {
	encoding := contentEncoding(h)
	if encoding == "" {
		return body[:min(len(body), maxKept)]
	}
	plain, err := decompress(encoding, bytes.NewReader(body))
	if err != nil {
		return nil
	}
	body, _ = io.ReadAll(io.LimitReader(plain, maxKept)) // what could be read is all there is to go by
	return body
}

// nestedError reads the "error" member of an event: an object, or the contents
// of a string.
func nestedError(raw []byte) Error {
	var e Error
	switch {
	case raw[0] != '{':
		e.Message = string(unescape(raw))
	case len(raw) == maxKept:
		e.Message = string(raw)
	default:
		e.read(gjson.ParseBytes(raw))
	}
	e.trim()
	return e
}

// read fills what is still empty from one error object.
func (e *Error) read(object gjson.Result) {
	e.addCode(object.Get("details.error_code"))
	if details := object.Get("details"); details.IsArray() {
		e.readGoogleDetails(details.Array())
	}
	for _, key := range [...]string{"code", "error_code", "type", "status", "__type"} {
		e.addCode(object.Get(key))
	}
	for _, key := range [...]string{"message", "Message", "error", "detail"} {
		if e.Message == "" {
			e.Message = object.Get(key).Str
		}
	}
	if e.RetryAfter == 0 {
		e.RetryAfter = seconds(object.Get("retry_after").Float())
	}
	for _, path := range [...]string{"metadata.headers", "headers"} {
		for name, value := range object.Get(path).Map() {
			if e.Header == nil {
				e.Header = http.Header{}
			}
			e.Header.Set(name, value.String())
		}
	}
}

func (e *Error) addCode(value gjson.Result) {
	code := value.String()
	if value.Type != gjson.String && value.Type != gjson.Number || code == "" || code == "error" || code == e.Code {
		return
	}
	switch status, err := strconv.Atoi(code); {
	case err == nil && status >= http.StatusBadRequest && status < 600:
		e.Status = status
	case e.Code == "":
		e.Code = code
	case e.Type == "":
		e.Type = code
	}
}

// readGoogleDetails takes the retry delay, and as the code the quota that was
// broken, a daily one before any other.
func (e *Error) readGoogleDetails(details []gjson.Result) {
	var quota gjson.Result
	for _, detail := range details {
		if delay, err := strconv.ParseFloat(strings.TrimSuffix(detail.Get("retryDelay").Str, "s"), 64); err == nil && delay >= 0 {
			// Whole seconds are truncated, so the quota is not back until the next.
			if delay == math.Trunc(delay) {
				delay++
			}
			e.RetryAfter = seconds(delay)
		}
		for _, id := range detail.Get("violations.#.quotaId").Array() {
			if !quota.Exists() || strings.Contains(id.Str, "PerDay") {
				quota = id
			}
		}
		if !quota.Exists() {
			e.addCode(detail.Get("reason"))
		}
	}
	if quota.Str != "" {
		e.Code, e.Type = quota.Str, ""
	}
}

// seconds returns 0 for what is no wait or does not fit a Duration.
func seconds(n float64) time.Duration {
	if !(n > 0 && n < math.MaxInt64/float64(time.Second)-1) {
		return 0
	}
	return time.Duration(math.Ceil(n*1000)) * time.Millisecond
}

// trim bounds the texts, and copies them so that they do not pin the body.
func (e *Error) trim() {
	for _, text := range []*string{&e.Code, &e.Type, &e.Message} {
		*text = strings.Clone(strings.ToValidUTF8((*text)[:min(len(*text), maxLabel)], ""))
	}
}
