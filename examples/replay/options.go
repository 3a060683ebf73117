package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/llmsched/llmsched/internal/lab/trace"
	"github.com/llmsched/llmsched/scheduler"
	"github.com/llmsched/llmsched/spendcap"
)

const usage = `Usage: go run ./examples/replay [flags] FILE

Replays FILE (CSV or JSON Lines; - is standard input) through one FIFO queue and
through llmsched, against a simulated provider. Each row needs a time and its
input and output tokens, and may have a tenant, a model and a priority.

`

var errUsage = errors.New("-h lists the flags")

// limits are a provider's quota for one minute. 0 is no limit.
type limits struct {
	Requests     int64 `json:"requests_per_minute"`
	Tokens       int64 `json:"tokens_per_minute"`
	InputTokens  int64 `json:"input_tokens_per_minute"`
	OutputTokens int64 `json:"output_tokens_per_minute"`
}

type options struct {
	file   string
	format trace.Options

	limits      limits
	sharedQuota bool
	reserve     float64
	weights     map[string]float64
	price       spendcap.Price // of the models that prices lacks
	prices      spendcap.Prices
	priceFile   string

	interactive                bool // is the priority of rows that state none
	batchWait, interactiveWait time.Duration
	maxQueued, imported        int

	top           int
	json          bool
	report, chart string
}

func (o *options) flags() *flag.FlagSet {
	fs := flag.NewFlagSet("replay", flag.ContinueOnError)
	fs.Int64Var(&o.limits.Tokens, "tpm", 0, "the provider's limit in `tokens` a minute (with no limit given, the file's mean use)")
	fs.Int64Var(&o.limits.Requests, "rpm", 0, "its limit in `requests` a minute")
	fs.Int64Var(&o.limits.InputTokens, "input-tpm", 0, "its limit in input `tokens` a minute")
	fs.Int64Var(&o.limits.OutputTokens, "output-tpm", 0, "its limit in output `tokens` a minute")
	fs.BoolVar(&o.sharedQuota, "shared-quota", false, "all models draw on one quota, instead of one each")
	o.reserve = scheduler.DefaultReserve
	fs.Func("reserve", fmt.Sprintf("`share` of the quota that batch calls leave for interactive ones, or none (default %v)", o.reserve), o.setReserve)
	fs.Func("weight", "`tenant=weight` sets a tenant's share (default 1); repeatable", o.setWeight)
	fs.Func("price", "`[model=]input,output` in dollars per million tokens (default 3,15); repeatable", o.setPrice)
	fs.StringVar(&o.priceFile, "prices", "", "read models' prices from this `file` in LiteLLM's format; -price overrides it")
	fs.BoolVar(&o.interactive, "interactive", false, "rows that state no priority are interactive, instead of batch")
	fs.DurationVar(&o.batchWait, "batch-wait", time.Hour, "deadline of a batch call")
	fs.DurationVar(&o.interactiveWait, "interactive-wait", 2*time.Second, "deadline of an interactive call")
	fs.IntVar(&o.maxQueued, "max-queued", 10_000, "the most batch `calls` that llmsched queues for one tenant")
	fs.IntVar(&o.imported, "import", 0, "add a tenant that queues this many `calls` at the start, sized like the file's")
	fs.IntVar(&o.top, "top", 30, "the most `rows` in a table or chart; the other tenants are summed")
	fs.BoolVar(&o.json, "json", false, "print JSON, with every tenant, instead of a table")
	fs.StringVar(&o.report, "report", "", "write a self-contained page of charts to this HTML `file`")
	fs.StringVar(&o.chart, "chart", "", "write the chart of waits to this SVG `file`")
	o.format.AddFlags(fs)
	return fs
}

func parseFlags(args []string, help io.Writer) (options, error) {
	o := options{
		weights: map[string]float64{},
		prices:  spendcap.Prices{},
		price:   spendcap.Price{Input: 3 * spendcap.Dollar, Output: 15 * spendcap.Dollar},
	}
	fs := o.flags()
	fs.SetOutput(io.Discard)
	err := fs.Parse(args)
	if err == nil && fs.NArg() > 0 {
		o.file = fs.Arg(0)
		err = fs.Parse(fs.Args()[1:]) // flags may follow the file
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(help, usage)
		fs.SetOutput(help)
		fs.PrintDefaults()
		return o, err
	case err != nil:
	case o.file == "" || fs.NArg() > 0:
		err = errors.New("give one file of calls, as CSV or JSON Lines")
	default:
		err = o.validate()
	}
	if err != nil {
		return o, fmt.Errorf("%w (%w)", err, errUsage)
	}
	return o, nil
}

func (o *options) validate() error {
	const maxLimit, maxImported = 1_000_000_000_000, 10_000_000
	for _, f := range []struct {
		name            string
		value, from, to int64
	}{
		{"tpm", o.limits.Tokens, 0, maxLimit},
		{"rpm", o.limits.Requests, 0, maxLimit},
		{"input-tpm", o.limits.InputTokens, 0, maxLimit},
		{"output-tpm", o.limits.OutputTokens, 0, maxLimit},
		{"import", int64(o.imported), 0, maxImported},
		{"max-queued", int64(o.maxQueued), 1, math.MaxInt32},
		{"top", int64(o.top), 1, math.MaxInt32},
	} {
		if f.value < f.from || f.value > f.to {
			return fmt.Errorf("-%s is %d; want %d to %d", f.name, f.value, f.from, f.to)
		}
	}
	switch {
	case math.IsNaN(o.reserve) || o.reserve < 0 || o.reserve >= 1:
		return fmt.Errorf("-reserve is %v; want a share from 0 to below 1, such as 0.2, or none", o.reserve)
	case o.batchWait <= 0:
		return errors.New("-batch-wait must be positive")
	case o.interactiveWait <= 0:
		return errors.New("-interactive-wait must be positive")
	case o.limits.Tokens > 0 && o.limits.InputTokens+o.limits.OutputTokens > 0:
		return errors.New("give either -tpm, or -input-tpm and -output-tpm")
	case sameFile(o.file, o.report), sameFile(o.file, o.chart):
		return fmt.Errorf("the output would overwrite %s", o.file)
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// cutName splits name=value. The name may itself hold an equals sign.
func cutName(text string) (name, value string) {
	i := strings.LastIndexByte(text, '=')
	return text[:max(i, 0)], text[i+1:]
}

// setReserve reads "0" as none too, unlike scheduler.Config.Reserve, since scripts rely on it.
func (o *options) setReserve(text string) (err error) {
	if text == "none" {
		text = "0"
	}
	if o.reserve, err = strconv.ParseFloat(text, 64); err != nil {
		return errors.New("want a share such as 0.2, or none")
	}
	return nil
}

func (o *options) setWeight(text string) error {
	tenant, value := cutName(text)
	weight, err := strconv.ParseFloat(value, 64)
	if tenant == "" || err != nil || weight <= 0 || math.IsNaN(weight) || math.IsInf(weight, 0) {
		return errors.New("want a tenant and a positive weight, such as acme=3")
	}
	o.weights[tenant] = weight
	return nil
}

func (o *options) setPrice(text string) error {
	model, value := cutName(text)
	in, out, _ := strings.Cut(value, ",")
	input, inputErr := spendcap.ParseMoney(in)
	output, outputErr := spendcap.ParseMoney(out)
	if inputErr != nil || outputErr != nil || min(input, output) < 0 {
		return errors.New("want two prices, such as 2.5,10 or gpt-4o=2.5,10")
	}
	if price := (spendcap.Price{Input: input, Output: output}); model == "" {
		o.price = price
	} else {
		o.prices[model] = price
	}
	return nil
}
