package sqlstore

import (
	"fmt"
	"strconv"
	"strings"
)

// maxEndedLeases is how many one transaction deals with.
const maxEndedLeases = 1000

// maxForgotten is how many lifetime accounts one transaction deletes.
const maxForgotten = 1000

// The statements of a transaction. CROSS JOIN in SQLite, and OFFSET 0 in
// PostgreSQL, keep a join as one index lookup for each key, whatever the
// statistics say.
var (
	selectHead = statement{
		`SELECT version, CAST(unixepoch('subsec') * 1000000 AS INTEGER),
			(SELECT min(ends_us) FROM llmsched_leases) FROM llmsched_schema`,
		`SELECT version, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
			(SELECT min(ends_us) FROM llmsched_leases) FROM llmsched_schema`,
	}
	selectDays = statement{
		`SELECT kind, name, date, spent, held, refused, alerts, forget_us FROM json_each(?1) AS k CROSS JOIN llmsched_days
			WHERE kind = k.value ->> 0 AND name = k.value ->> 1 AND date BETWEEN k.value ->> 2 AND k.value ->> 3`,
		`SELECT d.* FROM unnest($1::text[], $2::text[], $3::text[]::date[], $4::text[]::date[]) AS k (kind, name, first, last),
			LATERAL (SELECT kind, name, date, spent, held, refused, alerts, forget_us FROM llmsched_days
				WHERE kind = k.kind AND name = k.name AND date BETWEEN k.first AND k.last OFFSET 0) AS d`,
	}
	selectEndedLeases = statement{
		`SELECT id, record FROM llmsched_leases WHERE ends_us <= ?1 ->> 0 LIMIT ` + strconv.Itoa(maxEndedLeases),
		`SELECT id, record FROM llmsched_leases WHERE ends_us <= ($1::bigint[])[1] LIMIT ` + strconv.Itoa(maxEndedLeases),
	}
	selectLeases  = selectByID("llmsched_leases", "held, record <> ''")
	selectCharges = selectByID("llmsched_usage", "cost, provisional")
	deleteLeases  = deleteByID("llmsched_leases")
	deleteUsage   = deleteByID("llmsched_usage")

	deleteForgotten = statement{forgetDays("?1"), forgetDays("($1::bigint[])[1]")}

	upsertDays = upsert("llmsched_days", 3, []column{
		{"kind", texts}, {"name", texts}, {"date", dates},
		{"spent", integers}, {"held", integers}, {"refused", integers}, {"alerts", texts}, {"forget_us", integers},
	})
	upsertLeases = upsert("llmsched_leases", 1, []column{
		{"id", texts}, {"ends_us", integers}, {"held", integers}, {"record", texts},
	})
	upsertUsage = upsert("llmsched_usage", 1, usageColumns)
)

// column is a column's name and the PostgreSQL cast of an array of its values.
type column struct{ name, cast string }

const (
	texts     = "text[]"
	integers  = "bigint[]"
	booleans  = "boolean[]"
	dates     = "text[]::date[]"
	times     = "text[]::timestamptz[]"
	documents = "text[]::jsonb[]"
)

func columnNames(columns []column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return strings.Join(names, ", ")
}

func selectByID(table, columns string) statement {
	return statement{
		"SELECT t.id, " + columns + " FROM json_each(?) AS k CROSS JOIN " + table + " AS t WHERE t.id = k.value",
		"SELECT id, " + columns + " FROM " + table + " WHERE id = ANY ($1::text[])",
	}
}

// forgetDays deletes some of the lifetime accounts that may be forgotten at the given time.
func forgetDays(now string) string {
	return `DELETE FROM llmsched_days WHERE (kind, name, date) IN (SELECT kind, name, date FROM llmsched_days
		WHERE forget_us > 0 AND forget_us <= ` + now + ` AND held = 0 ORDER BY forget_us LIMIT ` + strconv.Itoa(maxForgotten) + `)`
}

func deleteByID(table string) statement {
	return statement{"DELETE FROM " + table + " WHERE id = ?", "DELETE FROM " + table + " WHERE id = ANY ($1::text[])"}
}

// upsert writes whole rows of a table whose key is its first columns.
func upsert(table string, keyColumns int, columns []column) statement {
	var marks, arrays, updates []string
	for i, c := range columns {
		marks = append(marks, "?")
		arrays = append(arrays, fmt.Sprintf("$%d::%s", i+1, c.cast))
		if i >= keyColumns {
			updates = append(updates, c.name+" = excluded."+c.name)
		}
	}
	insert := "INSERT INTO " + table + " (" + columnNames(columns) + ") "
	conflict := " ON CONFLICT (" + columnNames(columns[:keyColumns]) + ") DO UPDATE SET " + strings.Join(updates, ", ")
	return statement{
		insert + "VALUES (" + strings.Join(marks, ", ") + ")" + conflict,
		insert + "SELECT * FROM unnest(" + strings.Join(arrays, ", ") + ")" + conflict,
	}
}
