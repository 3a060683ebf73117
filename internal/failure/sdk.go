package failure

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// SDKs' errors share no interface, and the root module imports no SDK. They do share
// the names of their fields, so they are read by those.

// maxWrapped bounds the errors that are looked at in one chain.
const maxWrapped = 32

// statusInText is how clients with untyped errors, such as langchaingo, give the status.
var statusInText = regexp.MustCompile(`API returned unexpected status code: ([45]\d\d)(?:: (.*))?`)

// These are in the details of Google's errors.
var (
	dailyQuota = regexp.MustCompile(`\w*PerDay\w*`)
	retryDelay = regexp.MustCompile(`retryDelay:(\d{1,6})`)
)

// AfterAnswer marks an error that came after the provider's success. Whatever status it
// holds is some other service's.
type AfterAnswer struct{ Err error }

func (e AfterAnswer) Error() string { return e.Err.Error() }
func (e AfterAnswer) Unwrap() error { return e.Err }

// InError returns the provider's refusal that an SDK's error describes, with the
// reply's headers if it has them.
func InError(err error) (reply Reply, header http.Header, found bool) {
	if _, answered := errors.AsType[AfterAnswer](err); answered {
		return reply, nil, false
	}
	var errorType string
	chain := []error{err}
	for i := 0; i < len(chain) && i < maxWrapped; i++ {
		if v := reflect.ValueOf(chain[i]); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			continue
		}
		own, ownType, ownHeader := describe(chain[i])
		if !found && own.Status != 0 {
			reply.Status, reply.RetryAfter, header, found = own.Status, own.RetryAfter, ownHeader, true
		}
		if found && reply.Code+reply.Message == "" {
			reply.Code, reply.Message, errorType = own.Code, own.Message, ownType
		}
		switch wrapper := chain[i].(type) { //nolint:errorlint // this is the walk down the chain
		case interface{ Unwrap() error }:
			if chain = append(chain, wrapper.Unwrap()); wrapper.Unwrap() != nil {
				continue
			}
		case interface{ Unwrap() []error }:
			chain = append(chain, wrapper.Unwrap()...)
			continue
		}
		if match := statusInText.FindStringSubmatch(textOf(chain[i], found)); match != nil {
			reply.Status, _ = strconv.Atoi(match[1]) // it is three digits
			if reply.Message, found = match[2], true; strings.HasPrefix(reply.Message, "You exceeded your current quota") {
				reply.Code = "insufficient_quota" // which came with it, and was dropped
			}
		}
	}
	if reply.Code == "" {
		reply.Code = errorType
	}
	return reply.WithType(errorType), header, found
}

// textOf spares an SDK's error the making of its text, which may need fields that it lacks.
func textOf(err error, found bool) string {
	if found {
		return ""
	}
	return err.Error()
}

// describe reads one error of a chain.
func describe(err error) (reply Reply, errorType string, header http.Header) {
	v := reflect.Indirect(reflect.ValueOf(err))
	if v.Kind() != reflect.Struct {
		return reply, "", nil
	}
	for _, name := range [...]string{"StatusCode", "HTTPStatusCode", "Code"} {
		if f := field(v, name); f.CanInt() && isRefusal(f.Int()) && (name != "Code" || field(v, "Details").IsValid()) {
			reply.Status = int(f.Int())
			break
		}
	}
	reply.Code, reply.Message, errorType = text(v, "Code"), text(v, "Message"), text(v, "Type")+text(v, "Status")
	if details := field(v, "Details"); details.IsValid() {
		said := fmt.Sprint(details)
		reply.Code = cmp.Or(dailyQuota.FindString(said), reply.Code)
		if match := retryDelay.FindStringSubmatch(said); match != nil {
			seconds, _ := strconv.Atoi(match[1])                      // it is a few digits
			reply.RetryAfter = time.Duration(seconds+1) * time.Second // its fraction is cut off
		}
	}
	if response := reflect.Indirect(field(v, "Response")); response.Kind() == reflect.Struct {
		if status := field(response, "StatusCode"); reply.Status == 0 && status.CanInt() && isRefusal(status.Int()) {
			reply.Status = int(status.Int())
		}
		if f := field(response, "Header"); f.IsValid() {
			header, _ = reflect.TypeAssert[http.Header](f)
		}
	}
	switch e := err.(type) { //nolint:errorlint // the caller walks the chain
	case interface {
		ErrorCode() string
		ErrorMessage() string
	}:
		reply.Code, reply.Message = e.ErrorCode(), e.ErrorMessage()
	case interface{ RawJSON() string }:
		var body struct {
			Error struct{ Type, Message string }
		}
		if reply.Code+reply.Message == "" && json.Unmarshal([]byte(e.RawJSON()), &body) == nil {
			reply.Code, reply.Message = body.Error.Type, body.Error.Message
		}
	}
	return reply, errorType, header
}

func isRefusal(status int64) bool { return status >= http.StatusBadRequest && status < 600 }

// field returns a struct's exported field, or the zero Value.
func field(v reflect.Value, name string) reflect.Value {
	found, ok := v.Type().FieldByName(name)
	if !ok {
		return reflect.Value{}
	}
	f, err := v.FieldByIndexErr(found.Index)
	if err != nil || !f.CanInterface() {
		return reflect.Value{}
	}
	if f.Kind() == reflect.Interface {
		return f.Elem()
	}
	return f
}

func text(v reflect.Value, name string) string {
	if f := field(v, name); f.Kind() == reflect.String {
		return f.String()
	}
	return ""
}
