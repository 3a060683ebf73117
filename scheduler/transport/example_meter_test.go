package transport_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
	"github.com/llmsched/llmsched/spendcap"
)

func ExampleMeterEndpoint() {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"pages":3}`) }))
	defer provider.Close()

	prices := spendcap.Prices{
		"parser": {Extra: spendcap.NewExtraRates(spendcap.ExtraRate{Unit: spendcap.Pages, Price: 2 * spendcap.Cent})},
	}
	s, err := scheduler.New(scheduler.Config{Prices: prices})
	if err != nil {
		panic(err)
	}
	defer s.Close(context.Background())

	pages := func(n int64) spendcap.Part {
		return spendcap.Part{Model: "parser", Counts: []spendcap.Count{{Unit: spendcap.Pages, N: n}}}
	}
	client := transport.New(s, nil, transport.MeterEndpoint(transport.Meter{
		Match:   func(req *http.Request) bool { return req.URL.Path == "/v1/parse" },
		Reserve: func(*http.Request, []byte) (spendcap.Part, error) { return pages(50), nil },
		Charge: func(_ http.Header, body []byte) (spendcap.Part, error) {
			var reply struct{ Pages int64 }
			err := json.Unmarshal(body, &reply)
			return pages(reply.Pages), err
		},
	})).Client()
	defer client.CloseIdleConnections()

	ctx := transport.WithTenant(context.Background(), "acme")
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, provider.URL+"/v1/parse", strings.NewReader("%PDF"))
	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	fmt.Println(s.Spent(ctx, "acme"))
	// Output: 0.06 <nil>
}
