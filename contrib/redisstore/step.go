package redisstore

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/llmsched/llmsched/spendcap"
)

// This file encodes the budget script's arguments and decodes its reply.

var budgetScript = newScript("clock", "account", "book", "budgets")

type action byte

const (
	read action = iota
	reserve
	settleProvisionally
	settle
	cancel
)

// state is that of a call, as spendcap.Store describes it.
type state byte

const (
	unknown   state = 0
	held      state = 1
	final     state = 3
	cancelled state = 4
)

const (
	// maxCount is the most accounts of a step, or alerts of a limit: a byte counts them.
	maxCount = math.MaxUint8
	maxSpan  = 31
)

// allTime is the one day of a lifetime account.
const allTime spendcap.Date = math.MaxInt32

// account is named as in a spendcap.Span.
type account struct {
	shared   string
	lifetime bool
}

func accountOf(span spendcap.Span) account { return account{span.Shared, span.Lifetime} }

// datesOf returns a span's days as the script has them.
func datesOf(span spendcap.Span) (from, to spendcap.Date) {
	if span.Lifetime {
		return allTime, allTime
	}
	return span.From, span.To
}

// step is one use of the budget script.
type step struct {
	action action
	entry  spendcap.Entry
	// The call counts in the first counted of the accounts, of which lifetimes come last.
	accounts []account
	counted  int
	record   []byte // kept with a hold, for the usage table
	readings []byte // of the usage table
}

func newStep(a action, e spendcap.Entry, hasTable bool) (*step, error) {
	s := &step{action: a, entry: e}
	if a != read {
		s.accounts = make([]account, 1, 1+len(e.Record.Shared)+len(e.Record.Lifetimes))
		for _, name := range e.Record.Shared {
			s.accounts = append(s.accounts, account{shared: name})
		}
		for _, lifetime := range e.Record.Lifetimes {
			s.accounts = append(s.accounts, account{lifetime.Name, true})
		}
		s.counted = len(s.accounts)
	}
	for _, limit := range e.Limits {
		if days := int64(limit.To) - int64(limit.From); days < 0 || days >= maxSpan || len(limit.AlertAbove) > maxCount {
			return nil, fmt.Errorf("redisstore: a limit has 1 to %d days and at most %d alerts, unlike %+v", maxSpan, maxCount, limit)
		}
		if !slices.Contains(s.accounts, accountOf(limit.Span)) {
			s.accounts = append(s.accounts, accountOf(limit.Span))
		}
	}
	if len(s.accounts) > maxCount {
		return nil, fmt.Errorf("redisstore: a step has %d accounts; the limit is %d", len(s.accounts), maxCount)
	}
	var err error
	if a == reserve && hasTable {
		s.record, err = json.Marshal(e.Record)
	}
	return s, err
}

func (s *step) keys(b *book, acknowledged []string) []string {
	keys := make([]string, 0, 2+len(s.accounts)+len(acknowledged))
	keys = append(keys, b.key, b.callKey(s.entry.Record.ID))
	for _, a := range s.accounts {
		switch {
		case a.lifetime:
			keys = append(keys, b.key+":lifetime:"+a.shared)
		case a.shared == "":
			keys = append(keys, b.key+":tenant:"+s.entry.Record.Tenant)
		default:
			keys = append(keys, b.key+":shared:"+a.shared)
		}
	}
	return append(keys, acknowledged...)
}

func (s *step) figures(seen version, hasTable bool) []byte {
	e := &s.entry
	packed := appendDoubles(make([]byte, 0, 128), seen.epoch, seen.writes, leaseMicros(e.Lease))
	packed = append(packed, byte(s.action), byte(flag(hasTable)), byte(s.counted), byte(len(s.accounts)))
	packed = appendMoney(appendDate(packed, e.Record.Date), e.Record.Cost)
	for _, limit := range e.Limits {
		packed = append(packed, byte(slices.Index(s.accounts, accountOf(limit.Span))))
		from, to := datesOf(limit.Span)
		packed = append(appendDate(appendDate(packed, from), to), byte(flag(limit.Enforced)))
		packed = append(appendMoney(packed, limit.Cap), byte(len(limit.AlertAbove)))
		for _, amount := range limit.AlertAbove {
			packed = appendMoney(packed, amount)
		}
	}
	return packed
}

// lives says how many milliseconds to keep each lifetime account that the call counts in,
// and -1 for ever.
func (s *step) lives() (packed []byte) {
	if s.counted == 0 {
		return nil
	}
	for _, lifetime := range s.entry.Record.Lifetimes {
		life := int64(-1)
		if lifetime.ForgetAfter > 0 {
			life = lifetime.ForgetAfter.Milliseconds() + min(s.entry.Lease, maxLease).Milliseconds() + 1
		}
		packed = appendDoubles(packed, life)
	}
	return packed
}

// days lists each day of each account that the step looks at or changes, once.
func (s *step) days() []spendcap.Span {
	var days []spendcap.Span
	add := func(a account, date spendcap.Date) {
		if a.lifetime {
			date = 0
		}
		if day := (spendcap.Span{Shared: a.shared, From: date, To: date, Lifetime: a.lifetime}); !slices.Contains(days, day) {
			days = append(days, day)
		}
	}
	for _, a := range s.accounts[:s.counted] {
		add(a, s.entry.Record.Date)
	}
	for _, limit := range s.entry.Limits {
		for n := range limit.To - limit.From + 1 {
			add(accountOf(limit.Span), limit.From+n)
		}
	}
	return days
}

func (s *step) setReadings(epoch int64, days []spendcap.Span, standings []spendcap.Standing) {
	s.readings = doubles(epoch)
	for i, day := range days {
		s.readings = append(s.readings, byte(slices.Index(s.accounts, accountOf(day))))
		date, _ := datesOf(day)
		s.readings = appendMoney(appendDate(s.readings, date), standings[i].Spent)
	}
}

func appendDate(packed []byte, d spendcap.Date) []byte {
	return binary.BigEndian.AppendUint32(packed, uint32(d))
}

func appendMoney(packed []byte, m spendcap.Money) []byte {
	return binary.BigEndian.AppendUint64(packed, uint64(m))
}

// outcome is the script's reply.
type outcome struct {
	spendcap.Reply
	version

	unread      bool // nothing was done, for want of readings of the usage table
	overflowed  bool
	compare     bool // it is time to compare the accounts with the usage table
	lapsed      bool // records of lapsed holds wait for the usage table
	behind      bool // more leases have ended than one step sees to
	before      state
	earlierDate spendcap.Date // that Earlier counts on
}

func (s *step) parse(reply any) (outcome, error) {
	const headSize, standingSize = 23, 16
	text, _ := reply.(string)
	if len(text) < headSize {
		return outcome{}, unexpected(reply)
	}
	word := func(at int) uint64 { return binary.BigEndian.Uint64([]byte(text[at : at+8])) }
	o := outcome{
		version: version{epoch: int64(math.Float64frombits(word(0))), writes: int64(math.Float64frombits(word(8)))},
		unread:  text[16] == 1, overflowed: text[18] == 1, compare: text[19] == 1, lapsed: text[20] == 1,
		behind: text[21] == 1, before: state(text[22]),
	}
	if o.unread {
		return o, nil
	}
	o.Refused, o.Standings = text[17] == 1, make([]spendcap.Standing, len(s.entry.Limits))
	at := headSize
	for i, limit := range s.entry.Limits {
		if len(text) < at+standingSize+len(limit.AlertAbove) {
			return outcome{}, unexpected(reply)
		}
		o.Standings[i] = spendcap.Standing{Spent: spendcap.Money(word(at)), Held: spendcap.Money(word(at + 8))}
		at += standingSize
		for _, amount := range limit.AlertAbove {
			if text[at] == 1 {
				o.Crossings = append(o.Crossings, spendcap.Crossing{Limit: i, Above: amount})
			}
			at++
		}
	}
	if s.entry.Once && len(text) >= at+12 {
		o.Earlier, o.earlierDate = spendcap.Money(word(at)), spendcap.Date(binary.BigEndian.Uint32([]byte(text[at+8:])))
	}
	return o, nil
}
