package transport

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
)

const (
	defaultMaxBody     = 128 << 20
	defaultMediaTokens = 4800
	defaultLikelyMedia = 1000
)

// An Option configures a Transport. [Transport.Err] reports one that has a bad value.
type Option func(*options)

type options struct {
	defaultTenant string
	streamUsage   bool
	tokenizer     func(model, text string) int64
	mediaTokens   int64
	likelyMedia   int64
	allowance     Allowance
	providers     map[string]string // by host
	meters        []*Meter
	maxBody       int64
	isFree        func(*http.Request) bool
	deployments   map[string]string
	fallbacks     map[string][]scheduler.Target
	routes        *destinations
	ownKeys       bool
	err           error
}

func (o *options) reject(format string, args ...any) {
	o.err = errors.Join(o.err, fmt.Errorf("transport: "+format, args...))
}

// DefaultTenant names the tenant of calls whose context has none. Without it
// they are refused.
func DefaultTenant(tenant string) Option {
	return func(o *options) { o.defaultTenant = tenant }
}

// StreamUsage asks OpenAI-style chat streams to report their usage, unless the
// request says either way. Without it such streams are charged an estimate. It
// is not the default because the stream gains a last chunk with no choices, and
// some compatible servers reject the request.
func StreamUsage() Option {
	return func(o *options) { o.streamUsage = true }
}

// Tokenizer replaces the built-in estimate of the tokens in a request's text. count is
// given the request's decoded strings, one to a line and without media, and must be safe
// for concurrent use. If it returns a negative number, the built-in estimate is used.
func Tokenizer(count func(model, text string) int64) Option {
	return func(o *options) { o.tokenizer = count }
}

// MediaTokens sets the tokens that are estimated for each image, sound or file in a
// request. By default 4,800 are reserved, which is about the most that the main models
// use for an image, and 1,000 are charged if the reply gives no count.
func MediaTokens(tokens int64) Option {
	return func(o *options) {
		if o.mediaTokens, o.likelyMedia = tokens, tokens; tokens < 0 || tokens > wire.MaxTokens {
			o.reject("MediaTokens is %d; it must be from 0 to %d", tokens, int64(wire.MaxTokens))
		}
	}
}

// MaxBodyBytes sets the size above which a metered request is refused with
// scheduler.ErrTooLarge. The default is 128 MiB.
func MaxBodyBytes(size int64) Option {
	const most = 1 << 30
	return func(o *options) {
		if o.maxBody = size; size <= 0 || size > most {
			o.reject("MaxBodyBytes is %d; it must be from 1 to %d", size, most)
		}
	}
}

// FreeEndpoints sends the requests that match straight to the base transport, as is done
// for endpoints that are known to be free. They need no tenant, and are neither limited
// nor charged.
func FreeEndpoints(match func(*http.Request) bool) Option {
	return func(o *options) { o.isFree = match }
}

// Deployments maps names of your own, such as Azure deployments, Databricks endpoints or
// Bedrock profiles, to the models that they are priced as. If several names map to one
// model, each gets a route of its own, with that name. Any call may use these names,
// even if the route is dedicated.
func Deployments(models map[string]string) Option {
	return func(o *options) { maps.Copy(o.deployments, models) }
}

// Fallbacks lists where requests that name this model or deployment may go when
// their route cannot serve them. A target's Model replaces the request's, and its
// Route can lead to another host through the Route option.
func Fallbacks(model string, targets ...scheduler.Target) Option {
	return func(o *options) { o.fallbacks[model] = slices.Clone(targets) }
}

// Route sends the calls that the scheduler puts on a route to an Endpoint.
func Route(name string, to Endpoint) Option {
	return func(o *options) {
		if err := o.routes.set(name, to); err != nil {
			o.reject("%w", err)
		}
	}
}
