package transport

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/llmsched/llmsched/internal/wire"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

// Quote estimates a request without sending it, for a request that reaches the provider
// in another way, such as in a batch. The Call has the model, the tokens and the Bill to
// reserve. The function returns the bill for the body of a successful reply. Quote
// closes the request's body.
func (t *Transport) Quote(req *http.Request) (_ scheduler.Call, used func(reply []byte) *spendcap.Bill, _ error) {
	x := &exchange{transport: t, req: req, unsent: req.Body}
	defer x.releaseRequest()
	switch {
	case t.options.err != nil:
		return scheduler.Call{}, nil, t.options.err
	case t.scheduler == nil || req.URL == nil:
		return scheduler.Call{}, nil, errors.New("transport: Quote needs a scheduler and a URL")
	}
	if x.endpoint, x.billing.meter = t.options.identify(req); x.endpoint.Kind != wire.Free {
		if err := x.readRequest(); err != nil {
			return scheduler.Call{}, nil, err
		}
	}
	if !x.metered {
		return scheduler.Call{}, nil, fmt.Errorf("transport: %w", ErrUnmetered)
	}
	x.estimate()
	call := scheduler.Call{
		Model: t.options.pricedAs(x.model), Input: x.input, MaxOutput: x.maxOutput, NoOutput: x.maxOutput == 0,
		Stateful: x.request.Stateful, Bill: x.reservation(),
	}
	if call.Bill == nil {
		call.Bill = &spendcap.Bill{Parts: []spendcap.Part{{Usage: spendcap.Usage{Input: x.input, Output: x.maxOutput}}}}
	}
	x.billing.provider = x.billing.hostProvider
	x.resp = &http.Response{Header: http.Header{"Content-Type": {"application/json"}}}
	return call, func(body []byte) *spendcap.Bill {
		reply := x.newReply(x.resp.Header)
		reply.Write(body)
		c := x.charge(reply.Finish(true))
		return &spendcap.Bill{Parts: c.Parts, RequestID: c.RequestID}
	}, nil
}
