// Package endpoint lets the SDK examples run without a key.
package endpoint

import (
	"fmt"
	"net/http/httptest"
	"os"

	"github.com/llmsched/llmsched/internal/lab/fakeprovider"
)

// Run calls an example with the real provider's URL and key if the variable
// keyName is set, and with those of a fake provider on loopback if it is not.
// It ends the program if the example fails.
func Run(keyName, realURL string, example func(url, key string) error) {
	if err := run(keyName, realURL, example); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(keyName, realURL string, example func(url, key string) error) error {
	if key := os.Getenv(keyName); key != "" {
		return example(realURL, key)
	}
	fmt.Println(keyName, "is not set: calling a fake provider")
	const key = "fake-key"
	fake := httptest.NewServer(fakeprovider.New(fakeprovider.Config{Key: key}))
	defer fake.Close()
	return example(fake.URL, key)
}
