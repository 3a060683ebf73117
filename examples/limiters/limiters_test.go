package limiters_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/llmsched/llmsched/examples/limiters"
)

var (
	full      = flag.Bool("full", false, "run every row at its full length, and print the figures")
	baselines = flag.Bool("baselines", true, "with -full, run plain backoff beside each named row")
	firstSeed = flag.Uint64("seed", 1, "the seed of the named rows, and of the first random one")
	randoms   = flag.Uint64("random", 40, "with -full, the number of random limiters; there are half as many servers")
)

// row is a limiter and what the scheduler has to reach against it.
type row struct {
	limiter
	replicas int
	model    model // nil: anyTime
	slows    bool  // the model becomes three times slower after five minutes
	varied   bool
	late     float64
	note     string
	want     limiters.Usage // a zero field asks nothing
	quick    bool           // it runs without -full too
}

func (r row) String() string {
	if r.replicas > 1 {
		return fmt.Sprintf("%s%s, %d replicas", r.name, r.note, r.replicas)
	}
	return r.name + r.note
}

func (r row) run(t *testing.T, seed uint64, backoff bool) (usage limiters.Usage) {
	work := limiters.Backlog{Rate: r.rate, Tokens: r.tokens, Varied: r.varied || r.tokens, Duration: 20 * time.Minute, WarmUp: 2 * time.Minute, Seed: seed}
	if !*full {
		work.Duration = 8 * time.Minute
	}
	if backoff {
		work.Duration = 4 * time.Minute // it learns nothing, and sends thirty times as much
	}
	if r.model == nil {
		r.model = anyTime
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(limiters.NewRandom(seed, 4).Duration(0, time.Minute)) // windows need not begin on a whole second
		if r.slows {
			r.model = slowing(5*time.Minute, r.model)
		}
		target := provider{r.start(), r.model, r.late}.target(r.replicas)
		target.Backoff = backoff
		var err error
		usage, err = work.Run(t.Context(), target)
		require.NoError(t, err)
	})
	return usage
}

func (r row) check(t *testing.T, seed uint64, named bool) {
	t.Run(r.String(), func(t *testing.T) {
		got := r.run(t, seed, false)
		met := got.Used >= r.want.Used && got.TurnedAway <= cmp.Or(r.want.TurnedAway, 1) && got.Failed <= cmp.Or(r.want.Failed, 1)
		if !*full {
			t.Log(got)
			assert.True(t, met, "got %v, want %v", got, r.want)
			return
		}
		report(t, r.String(), got, met, named || r.replicas == 1)
		if named && *baselines {
			reportBaseline(r.run(t, seed, true))
		}
	})
}

const nameWidth = 64

// report prints a row. Replicas that share a small random limit or server are known to
// miss at times, which docs/reference/throttle.md lists as a limit, so those rows fail nothing.
func report(t *testing.T, name string, figures fmt.Stringer, met, binding bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	if !met && binding {
		t.Fail()
	}
	fmt.Printf("%-*s %v  %s\n", nameWidth, name, figures, verdict)
}

func reportBaseline(figures fmt.Stringer) {
	fmt.Printf("%-*s %v\n", nameWidth, "    plain backoff", figures)
}

func want(used, turnedAway, failed float64) limiters.Usage {
	return limiters.Usage{Used: used / 100, TurnedAway: turnedAway / 100, Failed: failed / 100}
}

func TestLimiters(t *testing.T) {
	deep, bare := throttledBucket(10, 600), bareBucket(10, 600, http.StatusTooManyRequests)
	for _, r := range []row{
		{limiter: deep, want: want(98, 0.5, 1)},
		{limiter: throttledBucket(10, 6), want: want(93, 1.5, 1), quick: true},
		{limiter: throttledBucket(10, 1), want: want(80, 3, 2), quick: true},
		{limiter: tollboothBucket(1), want: want(80, 5, 5)},
		{limiter: slidingWindow(600, time.Minute), want: want(93, 1.5, 1), quick: true},
		{limiter: slidingWindow(10, time.Second), want: want(85, 3, 1)},
		{limiter: fixedWindow(600, time.Minute), want: want(93, 1.5, 1), quick: true},
		{limiter: fixedWindow(10, time.Second), want: want(85, 3, 1)},
		{limiter: fixedWindow(600, time.Minute), replicas: 4, want: want(93, 1.5, 2)},
		{limiter: bareBucket(10, 1, http.StatusTooManyRequests), want: want(80, 3, 2)},
		{limiter: bareBucket(10, 10, http.StatusServiceUnavailable), want: want(93, 1.5, 1), quick: true},
		{limiter: bareBucket(10, 1, http.StatusTooManyRequests), note: ", 2% late", late: 0.02, want: want(0, 3, 2)},
		{limiter: bareBucket(10, 1, http.StatusServiceUnavailable), note: ", 2% late", late: 0.02, want: want(0, 3, 2)},
		{limiter: flaky(0.02, deep), want: want(95, 0, 1)},
		{limiter: flaky(0.02, bare), want: want(95, 0, 0)},
		{limiter: flaky(0.02, bareBucket(10, 10, http.StatusServiceUnavailable)), want: want(80, 0, 1)},
		{limiter: flaky(0.3, deep), want: want(80, 0, 0)},
		{limiter: deep, note: ", 1 s to first token", model: byLength(time.Second), varied: true, want: want(95, 0, 1)},
		{limiter: bare, note: ", 1 s to first token", model: byLength(time.Second), varied: true, want: want(95, 0, 0)},
		{limiter: deep, note: ", 3 times slower", model: byLength(time.Second), slows: true, varied: true, want: want(95, 0, 1), quick: true},
		{limiter: bare, note: ", 3 times slower", model: byLength(time.Second), slows: true, varied: true, want: want(95, 0, 0)},
		{limiter: deep, note: ", one length, slower", slows: true, want: want(95, 0, 1)},
		{limiter: bare, note: ", one length, slower", slows: true, want: want(95, 0, 0)},
	} {
		if r.quick || *full {
			r.check(t, *firstSeed, true)
		}
	}
}

// between draws a number whose logarithm is uniform.
func between(random *limiters.Random, low, high float64) float64 {
	return low * math.Pow(high/low, random.Float())
}

func randomRow(seed uint64) row {
	random := limiters.NewRandom(seed, 5)
	perSecond, depth := between(random, 1, 30), int(between(random, 1, 300))
	window := time.Duration(between(random, 20, 120)) * time.Second
	calls := int(perSecond * window.Seconds())
	r := row{replicas: []int{1, 1, 2, 4}[random.Int(0, 3)], varied: random.Float() < 0.5, want: want(85, 0, 0)}
	if random.Float() < 0.5 {
		r.model = byLength(random.Duration(0, time.Second))
	}
	switch seed % 10 {
	case 0:
		r.limiter = throttledBucket(perSecond, depth)
	case 1:
		r.limiter = throttledTokens(perSecond, depth)
	case 2:
		r.limiter = bareBucket(perSecond, depth, http.StatusTooManyRequests)
	case 3:
		r.limiter = bareBucket(perSecond, depth, http.StatusServiceUnavailable)
	case 4:
		r.limiter = bareTokens(perSecond, depth)
	case 5:
		r.limiter, depth = tollboothBucket(math.Round(perSecond)), int(math.Round(perSecond))
	default:
		r.limiter = []func(int, time.Duration) limiter{fixedWindow, fixedTokens, slidingWindow, slidingTokens}[seed%10-6](calls, window)
		r.want, depth = want(90, 0, 0), calls
	}
	if r.replicas = min(r.replicas, depth); depth == 1 {
		r.want = want(80, 0, 0)
	}
	if r.varied && !r.tokens {
		r.note = ", varied"
	}
	r.name = fmt.Sprint(seed, ": ", r.name)
	return r
}

func TestRandomLimiters(t *testing.T) {
	count := *randoms
	if !*full {
		count = 4
	}
	for i := range count {
		randomRow(*firstSeed+i).check(t, *firstSeed+i, false)
	}
}
