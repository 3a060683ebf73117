package gate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/llmsched/llmsched/internal/gate"
)

const large = 1 << 20

type place struct {
	woken  int
	onWake func()
}

func (p *place) Wake(string) {
	if p.woken++; p.onWake != nil {
		p.onWake()
	}
}

// round begins all the checks that there is room for, ends them, and returns their number.
func round(g *gate.Gate, tokens int64, passed bool) (checks int) {
	for ; g.Ask(new(place)) == gate.Open; checks++ {
		g.Enter()
	}
	for range checks {
		g.Leave("a", tokens, passed)
	}
	return checks
}

func bounded(least, most int) *gate.Gate {
	g := new(gate.Gate)
	g.SetBounds(least, most)
	return g
}

func TestWindowDoublesUpToItsBoundAndNarrowsAtAFailure(t *testing.T) {
	g := bounded(1, 6)
	var widths []int
	for _, passed := range []bool{true, true, true, true, false, true, true} {
		widths = append(widths, round(g, large, passed))
	}
	assert.Equal(t, []int{1, 2, 4, 6, 6, 1, 2}, widths)
}

func TestSmallJobsWidenTheWindowFasterUntilOneFails(t *testing.T) {
	g := bounded(1, 1000)
	var widths []int
	for _, passed := range []bool{true, false, true, true} {
		widths = append(widths, round(g, 1024, passed))
	}
	assert.Equal(t, []int{1, 17, 1, 2}, widths)
}

func TestPlaceThatWasToldBusyHearsThatTheGateHasShut(t *testing.T) {
	g, p := bounded(1, 1), new(place)
	g.Enter()
	assert.Equal(t, gate.Busy, g.Ask(p))
	g.SetShut(true)
	g.Leave("a", large, false)
	assert.Equal(t, 1, p.woken)

	assert.Equal(t, gate.Shut, g.Ask(p))
	g.Wake("a")
	assert.Equal(t, 1, p.woken)
	g.SetShut(false)
	g.Wake("a")
	assert.Equal(t, 2, p.woken)
}

func TestWakingStopsOnceTheRoomIsUsed(t *testing.T) {
	g := bounded(1, 1)
	g.Enter()
	first, second := &place{onWake: g.Enter}, &place{onWake: g.Enter}
	g.Ask(first)
	g.Ask(second)
	g.Leave("a", large, true)
	assert.Equal(t, [2]int{1, 0}, [2]int{first.woken, second.woken})
	g.Leave("a", large, true)
	assert.Equal(t, [2]int{1, 1}, [2]int{first.woken, second.woken})
}
