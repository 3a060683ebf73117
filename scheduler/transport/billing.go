package transport

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/spendcap"
)

// Providers says who bills the requests to hosts that the transport does not know, such
// as a proxy in front of one provider. It maps a host, without its port, to the
// provider's name in LiteLLM's file. An empty name makes the transport treat a known
// host as unknown.
func Providers(byHost map[string]string) Option {
	return func(o *options) {
		for host, provider := range byHost {
			if o.providers[strings.ToLower(host)] = provider; len(provider) > spendcap.MaxName {
				o.reject("Providers[%q] has %d bytes; the limit is %d", host, len(provider), spendcap.MaxName)
			}
		}
	}
}

func (o *options) providerAt(u *url.URL) string { return o.providerOf(u.Hostname()) }

func (o *options) providerOf(host string) string {
	if len(o.providers) > 0 {
		if provider, ok := o.providers[strings.ToLower(host)]; ok {
			return provider
		}
	}
	return wire.ProviderAt(host)
}

// billing is what an exchange knows of its price, besides what the request says.
type billing struct {
	kind        wire.Kind
	likelyInput int64 // the best guess, where exchange.input errs high
	ownCall     bool  // the permit is for this request, and not one for any model that its holder shares

	hostProvider string // who bills at the request's own URL

	meter    *Meter
	reserved *spendcap.Part // by the meter

	// These are of the current attempt. An empty model is the call's.
	provider, model    string
	deployment, mapped bool
}

// billTo notes whose prices apply to the attempt that is about to be sent.
func (x *exchange) billTo(out *http.Request, route, name string) {
	o, b := &x.transport.options, &x.billing
	if to := o.routes.get(route); to != nil && !x.shadow && x.keyRoutes == "" {
		name = cmp.Or(to.model, name)
	}
	if b.provider, b.model = b.hostProvider, ""; out.URL != x.req.URL {
		b.provider = o.providerAt(out.URL)
	}
	b.mapped = o.deployments[name] != ""
	b.deployment = x.endpoint.Deployment && !b.mapped
	if !b.ownCall && len(name) <= spendcap.MaxName {
		b.model = o.pricedAs(name)
	}
}
