package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/llmsched/llmsched/spendcap"
)

const (
	roomyCap  = 10_000 * spendcap.Dollar
	tightCap  = spendcap.Dollar
	dearest   = 10
	maxRepeat = 10_000
)

// A share is a count of calls out of so many.
type share struct{ n, of int64 }

func (s *share) add(counts bool) {
	if s.of++; counts {
		s.n++
	}
}

func (s share) percent() float64 { return 100 * float64(s.n) / float64(max(s.of, 1)) }

func (s share) String() string {
	if s.of == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", s.percent())
}

type score struct{ right, total, unmarked, refused, covered share }

type board struct {
	all        score
	byProvider map[string]*score
	billed     []*exchange
	repeats    []string
	notes      []string
	failures   []error
}

func newBoard() *board { return &board{byProvider: map[string]*score{}} }

func (b *board) note(x *exchange, format string, args ...any) {
	b.notes = append(b.notes, fmt.Sprintf("%d %s %s: ", x.number, x.Want.Provider, x.Want.Model)+fmt.Sprintf(format, args...))
}

func (b *board) add(x *exchange, prices spendcap.Prices) error {
	free, err := play(x, prices, 0, 1)
	if err != nil {
		return err
	}
	if !x.Want.Billable {
		if free.charged != 0 {
			b.failures = append(b.failures, fmt.Errorf("exchange %d is free, and was charged %v", x.number, free.charged))
		}
		return nil
	}
	capped, err := play(x, prices, roomyCap, 1)
	if err != nil {
		return err
	}
	own := cmp.Or(b.byProvider[x.Want.Provider], new(score))
	b.byProvider[x.Want.Provider] = own
	b.all.add(x, free, capped)
	for _, fault := range own.add(x, free, capped) {
		b.note(x, "%s", fault)
	}
	if _, ok := x.bill(); ok {
		b.billed = append(b.billed, x)
	}
	return nil
}

// add scores a billable call, and says what was amiss.
func (s *score) add(x *exchange, free, capped *player) (faults []string) {
	if x.Want.PriceFrom == "request" {
		if s.refused.add(capped.sent == 0); capped.sent == 0 {
			faults = append(faults, "refused")
		}
	}
	bill, ok := x.bill()
	if !ok {
		return faults
	}
	right := max(free.charged-bill, bill-free.charged) <= bill/100+1
	s.right.add(right)
	s.unmarked.add(!right && !free.marked)
	s.total.n, s.total.of = s.total.n+int64(free.charged), s.total.of+int64(bill)
	if !right {
		faults = append(faults, fmt.Sprintf("charged %v for a bill of %v; marked: %t", free.charged, bill, free.marked))
	}
	// A request that was cut short for the recording cannot be estimated.
	if capped.sent > 0 && !slices.Contains(x.Shortened, "request") {
		if s.covered.add(capped.held >= bill); capped.held < bill {
			faults = append(faults, fmt.Sprintf("reserved %v for a bill of %v", capped.held, bill))
		}
	}
	return faults
}

// repeatDearest repeats each of the dearest calls until a tight cap stops it.
func (b *board) repeatDearest(prices spendcap.Prices) error {
	billOf := func(x *exchange) spendcap.Money {
		bill, _ := x.bill()
		return bill
	}
	slices.SortStableFunc(b.billed, func(x, y *exchange) int { return cmp.Compare(billOf(y), billOf(x)) })
	for _, x := range b.billed[:min(dearest, len(b.billed))] {
		p, err := play(x, prices, tightCap, maxRepeat)
		if err != nil {
			return fmt.Errorf("exchange %d: %w", x.number, err)
		}
		spent := billOf(x) * spendcap.Money(p.sent)
		b.repeats = append(b.repeats, fmt.Sprintf("%d\t%s\t%v\t%d\t%v", x.number, x.Want.Model, billOf(x), p.sent, spent))
		if spent > tightCap+billOf(x) {
			b.failures = append(b.failures, fmt.Errorf("exchange %d ran up a bill of %v under a cap of %v", x.number, spent, tightCap))
		}
	}
	return nil
}

func (b *board) print(out io.Writer, verbose bool) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "provider\tbills\tright\ttotal\twrong and unmarked\trefused\treservation covers")
	row := func(name string, s *score) {
		fmt.Fprintf(w, "%s\t%d\t%v\t%v\t%v\t%v\t%v\n", name, s.right.of, s.right, s.total, s.unmarked, s.refused, s.covered)
	}
	for _, name := range slices.Sorted(maps.Keys(b.byProvider)) {
		row(name, b.byProvider[name])
	}
	row("all", &b.all)
	fmt.Fprintf(w, "\nThe dearest calls, repeated under a cap of %v:\nexchange\tmodel\tbill\tcalls\treal bill\n", tightCap)
	for _, line := range b.repeats {
		fmt.Fprintln(w, line)
	}
	if verbose {
		fmt.Fprintln(w)
		for _, line := range b.notes {
			fmt.Fprintln(w, line)
		}
	}
	return w.Flush()
}

func (b *board) check() error {
	failures, s := b.failures, &b.all
	need := func(met bool, name string, got share, want string) {
		if !met {
			failures = append(failures, fmt.Errorf("%s is %v; want %s", name, got, want))
		}
	}
	need(s.right.percent() >= 97, "right", s.right, "at least 97%")
	need(s.total.percent() >= 98 && s.total.percent() <= 102, "total", s.total, "98% to 102%")
	need(s.unmarked.percent() <= 1, "wrong and unmarked", s.unmarked, "at most 1%")
	need(s.refused.percent() <= 1, "refused", s.refused, "at most 1%")
	return errors.Join(failures...)
}
