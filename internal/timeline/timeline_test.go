package timeline_test

import (
	"math"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/timeline"
)

func TestSteppingBackAndForthAddsNoTime(t *testing.T) {
	mock := clock.NewMock()
	mock.Add(24 * time.Hour)
	reader := timeline.NewReader(mock)
	start := reader.Now()

	mock.Add(-time.Hour)
	assert.Equal(t, start, reader.Now())
	mock.Add(time.Hour + time.Second)
	assert.Equal(t, time.Second, reader.Now().Sub(start))
}

func TestStepMovesOnlyWhenSetAndOnlyForward(t *testing.T) {
	mock := clock.NewMock()
	step := timeline.NewStep(mock)
	reader := timeline.NewReader(step)
	step.Set(5)

	mock.Add(time.Minute)
	assert.EqualValues(t, 5, reader.Now())
	assert.EqualValues(t, 5, step.Set(3))
	step.Set(7)
	assert.EqualValues(t, 7, reader.Now())
}

func TestUntilCountsTheTimeThatTheClockSteppedBack(t *testing.T) {
	mock := clock.NewMock()
	reader := timeline.NewReader(mock)
	at := reader.Now().Add(time.Minute)
	mock.Add(-time.Hour)
	assert.Equal(t, time.Hour+time.Minute, reader.Until(at))
}

func TestAddSaturates(t *testing.T) {
	assert.Equal(t, timeline.Never, timeline.Instant(5).Add(math.MaxInt64))
}
