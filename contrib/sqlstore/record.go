package sqlstore

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/llmsched/llmsched/spendcap"
)

// timeLayout has a fixed width, so that in SQLite the text sorts as the time does.
const timeLayout = "2006-01-02T15:04:05.000000Z"

// usageColumns is in the order of usageRow and scanRecord.
var usageColumns = []column{
	{"id", texts}, {"admitted_at", times}, {"date", dates},
	{"tenant", texts}, {"model", texts}, {"route", texts}, {"batch", booleans},
	{"input_tokens", integers}, {"cache_read_tokens", integers}, {"cache_write_tokens", integers}, {"output_tokens", integers},
	{"input_rate", integers}, {"cache_read_rate", integers}, {"cache_write_rate", integers}, {"output_rate", integers},
	{"cost", integers}, {"estimated", booleans}, {"unpriced", booleans}, {"provisional", booleans},
	{"wait_ns", integers}, {"duration_ns", integers}, {"outcome", texts},
	{"shared", documents}, {"tags", documents}, {"note", texts},
	{"request_id", texts}, {"priced_as", texts}, {"service_tier", texts}, {"items", documents},
	{"user_name", texts}, {"lifetimes", documents}, {"provider_cost", integers},
}

const noShared, noTags, noItems, noLifetimes = "[]", "{}", "[]", "[]"

func usageRow(r *spendcap.Record) []any {
	shared, tags, items, lifetimes := noShared, noTags, noItems, noLifetimes
	if len(r.Shared) > 0 {
		shared = jsonText(r.Shared)
	}
	if len(r.Tags) > 0 {
		tags = jsonText(r.Tags)
	}
	if len(r.Items) > 0 {
		items = jsonText(r.Items)
	}
	if len(r.Lifetimes) > 0 {
		lifetimes = jsonText(r.Lifetimes)
	}
	return []any{
		r.ID, r.Time.UTC().Format(timeLayout), r.Date.String(),
		r.Tenant, r.Model, r.Route, r.Batch,
		r.Usage.Input, r.Usage.CacheRead, r.Usage.CacheWrite, r.Usage.Output,
		int64(r.Rates.Input), int64(r.Rates.CacheRead), int64(r.Rates.CacheWrite), int64(r.Rates.Output),
		int64(r.Cost), r.Estimated, r.Unpriced, r.Provisional,
		int64(r.Wait), int64(r.Duration), string(r.Outcome),
		shared, tags, r.Note,
		r.RequestID, r.PricedAs, string(r.ServiceTier), items,
		r.User, lifetimes, int64(r.ProviderCost),
	}
}

func scanRecord(row scanner) (r spendcap.Record, err error) {
	var shared, tags, items, lifetimes string
	err = row.Scan(
		&r.ID, (*timeColumn)(&r.Time), (*dateColumn)(&r.Date),
		&r.Tenant, &r.Model, &r.Route, &r.Batch,
		&r.Usage.Input, &r.Usage.CacheRead, &r.Usage.CacheWrite, &r.Usage.Output,
		(*int64)(&r.Rates.Input), (*int64)(&r.Rates.CacheRead), (*int64)(&r.Rates.CacheWrite), (*int64)(&r.Rates.Output),
		(*int64)(&r.Cost), &r.Estimated, &r.Unpriced, &r.Provisional,
		(*int64)(&r.Wait), (*int64)(&r.Duration), (*string)(&r.Outcome),
		&shared, &tags, &r.Note,
		&r.RequestID, &r.PricedAs, &r.ServiceTier, &items,
		&r.User, &lifetimes, (*int64)(&r.ProviderCost),
	)
	if err == nil && shared != noShared {
		err = json.Unmarshal([]byte(shared), &r.Shared)
	}
	if err == nil && tags != noTags {
		err = json.Unmarshal([]byte(tags), &r.Tags)
	}
	if err == nil && items != noItems {
		err = json.Unmarshal([]byte(items), &r.Items)
	}
	if err == nil && lifetimes != noLifetimes {
		err = json.Unmarshal([]byte(lifetimes), &r.Lifetimes)
	}
	return r, err
}

func jsonText[T []string | map[string]string | []claim | []spendcap.Item | []spendcap.LifetimeAccount](value T) string {
	text, _ := json.Marshal(value) // cannot fail for these types
	return string(text)
}

// dateColumn reads a date, which is text in SQLite.
type dateColumn spendcap.Date

func (d *dateColumn) Scan(value any) error {
	switch v := value.(type) {
	case time.Time:
		*d = dateColumn(spendcap.DateOf(v))
		return nil
	case string:
		return (*spendcap.Date)(d).UnmarshalText([]byte(v))
	}
	return fmt.Errorf("%T is not a date", value)
}

// timeColumn reads a time, which is text in SQLite.
type timeColumn time.Time

func (t *timeColumn) Scan(value any) error {
	switch v := value.(type) {
	case time.Time:
		*t = timeColumn(v.UTC())
		return nil
	case string:
		return (*time.Time)(t).UnmarshalText([]byte(v))
	}
	return fmt.Errorf("%T is not a time", value)
}
