package task

import (
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestOneTenantsTasksRunInOrderAndHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle, release, ran := make(chan bool, 1), make(chan bool), make(chan string, 3)
		r := New(false, func() { idle <- true })
		r.Post("stuck", func() { <-release; ran <- "first" })
		r.Post("stuck", func() { ran <- "second" })
		r.Post("other", func() { ran <- "other" })
		synctest.Wait()
		assert.Equal(t, 2, r.Pending())
		close(release)
		<-idle
		assert.Equal(t, []string{"other", "first", "second"}, []string{<-ran, <-ran, <-ran})
	})
}

func TestGoroutinesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		r, release := New(false, func() {}), make(chan bool)
		for i := range 2 * maxRunners {
			r.Post(strconv.Itoa(i), func() { begun.Add(1); <-release })
		}
		synctest.Wait()
		assert.EqualValues(t, maxRunners, begun.Load())
		close(release)
		synctest.Wait()
		assert.Zero(t, r.Pending())
	})
}

func TestListGoesOnAfterATaskEndsItsGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ran := New(false, func() {}), false
		r.Post("a", runtime.Goexit)
		r.Post("a", func() { ran = true })
		synctest.Wait()
		assert.True(t, ran)
	})
}

func TestInlineTaskThatPostsAnotherFinishesFirst(t *testing.T) {
	r := New(true, func() {})
	var order []string
	r.Post("a", func() {
		r.Post("a", func() { order = append(order, "inner") })
		order = append(order, "outer")
	})
	assert.Equal(t, []string{"outer", "inner"}, order)
}
