package transport_test

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func TestMeterTeachesAnotherEndpoint(t *testing.T) {
	const url, rows = "https://provider.test/v1/tabulate", spendcap.Unit("rows")
	count := func(body []byte) (spendcap.Part, error) {
		if string(body) == "panic" {
			panic("a bug")
		}
		n, err := strconv.ParseInt(string(body), 10, 64)
		return spendcap.Part{Model: "table", Counts: []spendcap.Count{{Unit: rows, N: n}}}, err
	}
	meter := transport.Meter{
		Match:   func(req *http.Request) bool { return req.URL.Path == "/v1/tabulate" },
		Reserve: func(_ *http.Request, body []byte) (spendcap.Part, error) { return count(body) },
		Charge:  func(_ http.Header, body []byte) (spendcap.Part, error) { return count(body) },
	}
	cfg := listed(t, spendcap.Prices{"table": {Extra: spendcap.NewExtraRates(spendcap.ExtraRate{Unit: rows, Price: spendcap.Cent})}})
	for reply, cents := range map[string]spendcap.Money{"7": 7, "many": 50, "-1": 50, "panic": 50, strings.Repeat("0", 2<<20): 50} {
		r := newRig(t, cfg, answer(200, reply), transport.MeterEndpoint(meter))
		assert.Equal(t, reply, r.do(r.request(r.ctx, url, "50")).body)
		assert.Equal(t, cents*spendcap.Cent, r.onlyRecord().Cost)
		assert.Equal(t, cents == 50, r.onlyRecord().Estimated)
	}

	r := newRig(t, cfg, answer(200, `{`+chatUsage+`}`), transport.MeterEndpoint(meter))
	_, refused := errors.AsType[*scheduler.Refusal](r.do(r.request(r.ctx, url, "100001")).err)
	assert.True(t, refused, "it is above the cap")
	assert.ErrorIs(t, r.do(r.request(r.ctx, url, "many")).err, strconv.ErrSyntax)
	assert.Empty(t, r.sent())

	partly := meter
	partly.Charge = func(http.Header, []byte) (spendcap.Part, error) { return count([]byte("7")) }
	r = newRig(t, cfg, answer(200, `{"rows":7,"error":"row 8 is unreadable"}`), transport.MeterEndpoint(partly))
	require.NoError(t, r.do(r.request(r.ctx, url, "50")).err)
	assert.Equal(t, 7*spendcap.Cent, r.onlyRecord().Cost, "the meter decides what an error in its reply means")

	r = newRig(t, cfg, answer(200, `{`+chatUsage+`}`), transport.MeterEndpoint(transport.Meter{Match: meter.Match}))
	require.NoError(t, r.do(r.request(r.ctx, url, `{"model":"chat"}`)).err)
	assert.Equal(t, money(t, "0.0014"), r.onlyRecord().Cost)
}
