package timeline

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
)

type hourAhead struct{ clock.Clock }

func (c hourAhead) Now() time.Time { return c.Clock.Now().Add(time.Hour) }

func TestOnlyTheSystemClockIsReadBehindItsBack(t *testing.T) {
	assert.True(t, NewReader(nil).system)
	assert.True(t, NewReader(clock.New()).system)
	assert.False(t, NewReader(clock.NewMock()).system)
	assert.False(t, NewReader(hourAhead{clock.New()}).system)
}

func TestReaderFollowsTheSystemClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := NewReader(nil)
		start := reader.Now()
		assert.EqualValues(t, time.Now().UnixNano(), start)

		<-time.After(time.Minute)
		assert.Equal(t, time.Minute, reader.Now().Sub(start))
	})
}
