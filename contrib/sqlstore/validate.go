package sqlstore

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/llmsched/llmsched/spendcap"
)

// A value that the database refuses would fail every call in its transaction,
// and one that it alters could merge two tenants. Both are refused here.

var lastDate = spendcap.DateOf(time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC))

func validateText(field, text string) error {
	switch {
	case len(text) > spendcap.MaxName:
		return fmt.Errorf("%s has %d bytes; the limit is %d", field, len(text), spendcap.MaxName)
	case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
		return fmt.Errorf("%s holds %.60q, which is not UTF-8 without NUL", field, text)
	}
	return nil
}

func validateDate(field string, date spendcap.Date) error {
	if date < 1 || date > lastDate {
		return fmt.Errorf("%s is %q; it must be in the years 1 to 9999", field, date)
	}
	return nil
}

func validateSpan(s spendcap.Span) error {
	if s.Lifetime {
		return validateText("Span.Shared", s.Shared)
	}
	return cmp.Or(validateText("Span.Shared", s.Shared), validateDate("Span.From", s.From), validateDate("Span.To", s.To))
}

func validateEntry(e *spendcap.Entry) error {
	r := &e.Record
	err := cmp.Or(
		validateText("Record.ID", r.ID), validateText("Record.Tenant", r.Tenant),
		validateText("Record.Model", r.Model), validateText("Record.Route", r.Route),
		validateText("Record.Outcome", string(r.Outcome)), validateText("Record.Note", r.Note),
		validateDate("Record.Date", r.Date), validateDate("Record.Time", spendcap.DateOf(r.Time.UTC())),
		validateText("Claimant", e.Claimant), validateText("Record.RequestID", r.RequestID),
		validateText("Record.PricedAs", r.PricedAs), validateText("Record.ServiceTier", string(r.ServiceTier)),
		validateText("Record.User", r.User),
	)
	for _, lifetime := range r.Lifetimes {
		err = cmp.Or(err, validateText("Record.Lifetimes", lifetime.Name))
	}
	for _, item := range r.Items {
		err = cmp.Or(err, validateText("Record.Items", string(item.Unit)), validateText("Record.Items", item.PricedAs))
	}
	for _, shared := range r.Shared {
		err = cmp.Or(err, validateText("Record.Shared", shared))
	}
	for key, value := range r.Tags {
		err = cmp.Or(err, validateText("Record.Tags", key), validateText("Record.Tags", value))
	}
	for _, limit := range e.Limits {
		err = cmp.Or(err, validateSpan(limit.Span))
	}
	return err
}

func validateStandingQuery(q spendcap.StandingQuery) error {
	err := validateText("Tenant", q.Tenant)
	for _, span := range q.Spans {
		err = cmp.Or(err, validateSpan(span))
	}
	return err
}

func validateRefusals(batch spendcap.RefusalBatch) error {
	err := validateText("ID", batch.ID)
	for _, count := range batch.Counts {
		err = cmp.Or(err, validateText("Tenant", count.Tenant), validateDate("Date", count.Date))
	}
	return err
}
