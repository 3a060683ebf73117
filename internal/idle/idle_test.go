package idle_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/internal/idle"
)

func TestInsertionsForgetIdleEntries(t *testing.T) {
	var m idle.Map[int, int]
	const active = 100
	for i := 1; i <= 50_000; i++ {
		m.Put(i, i, func(v int) bool { return v <= i-active })
	}
	assert.Less(t, m.Len(), 10*active)
	for i := 50_000 - active + 1; i <= 50_000; i++ {
		require.Equal(t, i, m.Get(i))
	}
}

func TestSweepKeepsWhatArrivesMeanwhile(t *testing.T) {
	var (
		mu sync.Mutex
		m  idle.Map[int, bool]
		wg sync.WaitGroup
	)
	never := func(bool) bool { return false }
	for i := range 20_000 {
		m.Put(i, false, never)
	}
	wg.Go(func() {
		for i := range 1000 {
			mu.Lock()
			m.Put(-1-i, true, never)
			mu.Unlock()
		}
	})
	mu.Lock()
	m.Sweep(&mu, func(busy bool) bool { return !busy })
	mu.Unlock()
	wg.Wait()
	assert.Equal(t, 1000, m.Len())
}

func TestRefNeverReturnsAnEntryThatWasDropped(t *testing.T) {
	var m idle.Map[string, *int]
	var ref idle.Ref[struct{}]
	for _, entry := range []*int{new(1), new(2)} {
		assert.Nil(t, idle.Find(&m, "a", &ref))
		m.Put("a", entry, nil)
		for range 2 {
			assert.Same(t, entry, idle.Find(&m, "a", &ref))
		}
		m.Delete("a")
	}
}
