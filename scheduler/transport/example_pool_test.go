package transport_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

func Example_pool() {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fmt.Println(r.Header.Get("Authorization")); strings.HasSuffix(r.Header.Get("Authorization"), "1") {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	urls := map[string]string{"reserved": provider.URL, "east": provider.URL, "west": provider.URL}
	keys := map[string]string{"reserved": "key-1", "east": "key-2", "west": "key-3"}

	s, err := scheduler.New(scheduler.Config{Routes: map[string]scheduler.Route{
		"large": { // the pool for the model of this name
			Members:      []scheduler.Member{{Route: "reserved"}, {Route: "east", Rank: 1}, {Route: "west", Rank: 1}},
			StallTimeout: 20 * time.Second,
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	var endpoints []transport.Option
	for member, url := range urls {
		endpoints = append(endpoints, transport.Route(member, transport.Endpoint{
			BaseURL: url, Header: http.Header{"Authorization": {"Bearer " + keys[member]}},
		}))
	}
	client := transport.New(s, nil, endpoints...).Client()

	ctx := transport.WithTenant(context.Background(), "acme")
	defer provider.Close()
	defer s.Close(ctx)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, provider.URL+"/v1/chat/completions", strings.NewReader(`{"model":"large"}`))
	if resp, err := client.Do(req); err == nil {
		fmt.Println(resp.Status, resp.Body.Close())
	}
	// Output:
	// Bearer key-1
	// Bearer key-2
	// 200 OK <nil>
}
