package timer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/timeline"
)

type handler struct {
	alarm Alarm
	ring  func(timeline.Instant)
}

func (r *handler) Ring(now timeline.Instant) { r.ring(now) }

func after(tm *Timer, d time.Duration, ring func(timeline.Instant)) *handler {
	r := &handler{ring: ring}
	tm.Set(&r.alarm, tm.Now().Add(d), r)
	return r
}

// tickless is a clock whose timers never fire.
type tickless struct{ *clock.Mock }

func (tickless) AfterFunc(d time.Duration, f func()) *clock.Timer {
	return clock.NewMock().AfterFunc(d, f)
}

func TestAlarmsRingOnTimeUnlessCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm, rung := New(clock.New()), make(chan time.Duration, 3)
		start := tm.Now()
		note := func(now timeline.Instant) { rung <- now.Sub(start) }
		late, cleared := after(tm, time.Hour, note), after(tm, time.Second, note)
		after(tm, time.Minute, note)
		assert.True(t, tm.Clear(&cleared.alarm))
		assert.Equal(t, []time.Duration{time.Minute, time.Hour}, []time.Duration{<-rung, <-rung})
		assert.False(t, tm.Clear(&late.alarm))
	})
}

func TestCatchUpRingsALittleAndLeavesTheRestToTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := tickless{clock.NewMock()}
		tm, rung, release := New(now), 0, make(chan bool)
		for range 10 * maxCatchUp {
			after(tm, time.Second, func(timeline.Instant) {
				if rung++; rung > maxCatchUp+1 {
					<-release
				}
			})
		}
		now.Add(time.Second)
		tm.CatchUp()
		synctest.Wait()
		tm.CatchUp() // it would hang if it waited for the background
		assert.Equal(t, maxCatchUp+2, rung)
		close(release)
		synctest.Wait()
		assert.Equal(t, 10*maxCatchUp, rung)
	})
}

func TestStoppedTimerRingsOnlyWhenAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm, rung := New(clock.New()), make(chan bool, 1)
		after(tm, time.Second, func(timeline.Instant) { rung <- true })
		tm.Stop()
		<-time.After(time.Minute)
		assert.Empty(t, rung)
		tm.Drain()
		assert.Len(t, rung, 1)
	})
}

func TestDrainOnTheSystemClockDoesNotWaitOutABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm, rung, release := New(clock.New()), 0, make(chan bool)
		for range 10 * maxCatchUp {
			after(tm, time.Second, func(timeline.Instant) {
				if rung++; rung > 2*maxCatchUp {
					<-release
				}
			})
		}
		<-time.After(time.Second)
		synctest.Wait()
		tm.Drain() // it would hang if it waited for the background
		assert.Equal(t, 2*maxCatchUp+1, rung)
		close(release)
		synctest.Wait()
		assert.Equal(t, 10*maxCatchUp, rung)
	})
}
