// Command pool spreads calls over three keys, one of which runs out of credit in mid-run.
// The keys belong to fake providers on loopback.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/scheduler/transport"
)

var (
	keys    = []string{"key-1", "key-2", "key-3"}
	tenants = []string{"bakery", "clinic", "garage"}
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	providers := make(map[string]*fakeprovider.Provider)
	var pool scheduler.Route
	var endpoints []transport.Option
	for _, name := range keys {
		secret := "secret of " + name
		providers[name] = fakeprovider.New(fakeprovider.Config{Key: secret})
		server := httptest.NewServer(providers[name])
		defer server.Close()

		// A member is a route: the scheduler knows its quota, and the transport its address.
		pool.Members = append(pool.Members, scheduler.Member{Route: name})
		endpoints = append(endpoints, transport.Route(name, transport.Endpoint{
			BaseURL: server.URL, Header: http.Header{"Authorization": {"Bearer " + secret}},
		}))
	}
	s, err := scheduler.New(scheduler.Config{Routes: map[string]scheduler.Route{"chat": pool}})
	if err != nil {
		return err
	}
	client := transport.New(s, nil, endpoints...).Client()

	lost := chat(ctx, client, 50)
	fmt.Fprintln(out, "key-2 runs out of credit")
	providers["key-2"].Fail(fakeprovider.Billing)
	lost = append(lost, chat(ctx, client, 50)...)

	for _, route := range s.Snapshot().Routes {
		if p := providers[route.Name]; p != nil {
			served := p.Count(http.StatusOK)
			fmt.Fprintf(out, "%s served %3d and refused %d; out of credit: %v\n", route.Name, served, len(p.Log())-served, route.OutOfCredit)
		}
	}
	fmt.Fprintf(out, "%d of %d calls lost\n", len(lost), 100*len(tenants))
	return errors.Join(append(lost, s.Close(ctx))...)
}

// chat has each tenant make some calls, and returns the errors.
func chat(ctx context.Context, client *http.Client, calls int) (lost []error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, tenant := range tenants {
		wg.Go(func() {
			for range calls {
				if err := ask(transport.WithTenant(ctx, tenant), client); err != nil {
					mu.Lock()
					lost = append(lost, err)
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return lost
}

func ask(ctx context.Context, client *http.Client) error {
	const body = `{"model":"chat","messages":[{"role":"user","content":"Name a river."}]}`
	// The member's Endpoint replaces this host.
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://pool.invalid/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
