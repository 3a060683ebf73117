package sqlstore

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/llmsched/llmsched/spendcap"
)

// tagValue looks a key up in a record's tags. SQLite's ->> would read it as a path.
var tagValue = statement{`(SELECT value FROM json_each(tags) WHERE key = %s)`, `(tags ->> %s::text)`}

// countsIn asks whether a record names a budget.
var countsIn = statement{
	`EXISTS (SELECT 1 FROM json_each(shared) WHERE value = %[1]s) OR EXISTS (SELECT 1 FROM json_each(lifetimes) WHERE value ->> 'name' = %[1]s)`,
	`shared @> jsonb_build_array(%[1]s::text) OR lifetimes @> jsonb_build_array(jsonb_build_object('name', %[1]s::text))`,
}

// queryBuilder writes the SQL of a Query. Every value goes in as a parameter.
type queryBuilder struct {
	spendcap.Query

	dialect dialect
	args    []any
}

func (b *queryBuilder) parameter(value string) string {
	b.args = append(b.args, value)
	return "$" + strconv.Itoa(len(b.args))
}

func (b *queryBuilder) tag() string { return fmt.Sprintf(tagValue[b.dialect], b.parameter(b.TagKey)) }

// tenantAndDates returns the conditions that records and refusals have in common.
// tenant is the SQL that stands before "= the tenant".
func (b *queryBuilder) tenantAndDates(tenant string) string {
	where := "TRUE"
	if !b.AllTenants {
		where += " AND " + tenant + " = " + b.parameter(b.Tenant)
	}
	if b.From > 0 {
		where += " AND date >= " + b.parameter(min(b.From, lastDate).String())
	}
	if b.To > 0 {
		where += " AND date <= " + b.parameter(min(b.To, lastDate).String())
	}
	return where
}

func (b *queryBuilder) fromUsage() string {
	from := " FROM llmsched_usage WHERE " + b.tenantAndDates("tenant")
	if b.Model != "" {
		from += " AND model = " + b.parameter(b.Model)
	}
	if b.User != "" {
		from += " AND user_name = " + b.parameter(b.User)
	}
	if b.ID != "" {
		from += " AND id = " + b.parameter(b.ID)
	}
	var named []string
	for _, name := range b.SharedNames() {
		named = append(named, fmt.Sprintf(countsIn[b.dialect], b.parameter(name)))
	}
	if named != nil {
		from += " AND (" + strings.Join(named, " OR ") + ")"
	}
	switch {
	case b.TagValue != "":
		from += " AND " + b.tag() + " = " + b.parameter(b.TagValue)
	case b.TagKey != "":
		from += " AND " + b.tag() + " IS NOT NULL"
	}
	return from
}

// group returns the four columns that name a Total; those not grouped by are empty.
func (b *queryBuilder) group(tenant, model string) string {
	columns := []string{"''", "''", "''", "''"}
	if b.By.Tenant {
		columns[0] = tenant
	}
	if b.By.Date {
		columns[1] = "date"
	}
	if b.By.Model {
		columns[2] = model
	}
	if b.By.Tag && b.TagKey != "" {
		columns[3] = b.tag()
	}
	for i := range columns {
		columns[i] += " AS group" + strconv.Itoa(i)
	}
	return strings.Join(columns, ", ")
}

func recordsQuery(d dialect, q spendcap.Query) (string, []any) {
	b := queryBuilder{Query: q, dialect: d}
	text := "SELECT " + columnNames(usageColumns) + b.fromUsage() + " ORDER BY admitted_at, id"
	return text, b.args
}

func totalsQuery(d dialect, q spendcap.Query) (string, []any) {
	b := queryBuilder{Query: q, dialect: d}
	rows := "SELECT " + b.group("tenant", "model") + `,
		CAST(outcome <> '` + string(spendcap.Adjusted) + `' AS integer) AS calls,
		CAST(estimated AS integer) AS estimated, CAST(unpriced AS integer) AS unpriced, 0 AS refused,
		input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost` + b.fromUsage()
	// Refusals have no model, tags, user, ID or budget, and only tenants have any.
	if q.Model+q.TagKey+q.User+q.ID+q.Shared == "" {
		rows += " UNION ALL SELECT " + b.group("name", "''") + `, 0, 0, 0, refused, 0, 0, 0, 0, 0
			FROM llmsched_days WHERE refused > 0 AND ` + b.tenantAndDates("kind = 'tenant' AND name")
	}
	const groups = "group0, group1, group2, group3"
	var text strings.Builder
	text.WriteString("SELECT " + groups)
	for _, column := range []string{"calls", "estimated", "unpriced", "refused", "cost"} {
		text.WriteString(", CAST(sum(" + column + ") AS bigint)")
	}
	for _, column := range []string{"input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"} {
		fmt.Fprintf(&text, ", CAST(sum(%[1]s >> 32) AS bigint), CAST(sum(%[1]s & 4294967295) AS bigint)", column)
	}
	text.WriteString(" FROM (" + rows + ") AS counted GROUP BY " + groups)
	return text.String(), b.args
}

// tokenSum is a sum of token counts, taken in halves of 32 bits. A plain sum would
// let two absurd counts, which cost nothing on a free model, fail everyone's bill.
type tokenSum struct{ high, low int64 }

// value stops at the largest int64.
func (s tokenSum) value() int64 {
	if s.high > math.MaxInt32 {
		return math.MaxInt64
	}
	sum, _ := add(s.high<<32, s.low)
	return sum
}
