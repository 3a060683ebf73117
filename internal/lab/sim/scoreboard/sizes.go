package scoreboard

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/llmsched/llmsched/internal/lab/sim"
	"github.com/llmsched/llmsched/internal/lab/trace"
)

// Size is the real tokens of one call.
type Size struct{ Input, Output int64 }

// Sizes is a list of call sizes, in the order in which they occurred.
type Sizes []Size

// Traffic is what the scenarios are run on.
type Traffic struct {
	Source     string // where it came from, for the reader
	Code, Chat Sizes
	// Tenants is ten minutes of small calls from tenants of very unequal size.
	Tenants []sim.Call
}

// ReadTraffic reads the two Azure traces and the Arena trace from a folder.
func ReadTraffic(dir string) (Traffic, error) {
	var traces [3]trace.Trace
	for i, name := range []string{"AzureLLMInferenceTrace_code.csv", "AzureLLMInferenceTrace_conv.csv", "arena_27_clients.csv"} {
		var err error
		if traces[i], err = trace.ReadFile(filepath.Join(dir, name), trace.Options{}); err != nil {
			return Traffic{}, err
		}
	}
	t := Traffic{
		Source: "Azure LLM inference traces (Microsoft Azure, CC BY 4.0) and Chatbot Arena trace (Sheng et al., Apache-2.0)",
		Code:   sizesOf(traces[0]), Chat: sizesOf(traces[1]),
	}
	for _, c := range traces[2].Calls {
		t.Tenants = append(t.Tenants, sim.Call{At: c.At, Tenant: c.Tenant, Input: c.Input, Output: c.Output})
	}
	return t, nil
}

func sizesOf(t trace.Trace) Sizes {
	sizes := make(Sizes, len(t.Calls))
	for i, c := range t.Calls {
		sizes[i] = Size{max(c.Input, 1), max(c.Output, 1)}
	}
	return sizes
}

// GenerateTraffic draws log-normal sizes with about the medians, means and
// maximums of the traces.
func GenerateTraffic() Traffic {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(median, sigma, most float64) int64 {
		return 1 + int64(min(median*math.Exp(sigma*random.NormFloat64()), most))
	}
	t := Traffic{Source: "generated"}
	for range 10_000 {
		t.Code = append(t.Code, Size{draw(1470, 0.9, 7400), draw(13, 1.2, 1900)})
		t.Chat = append(t.Chat, Size{draw(900, 0.7, 14_000), draw(130, 1.1, 1000)})
	}
	popularity := rand.NewZipf(random, 1.5, 4, 26)
	for at := time.Duration(0); at < 10*time.Minute; at += pause(random, 2.5) {
		t.Tenants = append(t.Tenants, sim.Call{
			At: at, Tenant: fmt.Sprintf("t%02d", popularity.Uint64()),
			Input: draw(40, 1.6, 1020), Output: draw(210, 0.7, 980),
		})
	}
	return t
}

// pause returns the time to the next event of a Poisson process.
func pause(random *rand.Rand, perSecond float64) time.Duration {
	return time.Duration(random.ExpFloat64() / perSecond * 1e9)
}

// stream returns sizes one after another, round and round from a random start.
func (s Sizes) stream(random *rand.Rand) func() Size {
	i := random.IntN(len(s))
	return func() Size {
		i = (i + 1) % len(s)
		return s[i]
	}
}

func (s Sizes) mean(of func(Size) int64) float64 {
	var sum int64
	for _, size := range s {
		sum += of(size)
	}
	return float64(sum) / float64(len(s))
}
