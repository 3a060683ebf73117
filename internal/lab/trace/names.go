package trace

import (
	"fmt"
	"strings"
	"unique"

	"golang.org/x/text/unicode/norm"
)

// maxNameBytes is the most that the scheduler takes.
const maxNameBytes = 512

func (r *reader) name(field Field, row int) (string, error) {
	c := r.chosen[field]
	if len(c.cell(row)) > maxNameBytes {
		return "", c.fault(row, fmt.Errorf("is longer than %d bytes", maxNameBytes))
	}
	// Interned, so that a call does not keep its whole line in memory.
	return unique.Make(c.cell(row)).Value(), nil
}

// noteTenants points out what may be slips of the pen. Names are never merged:
// to the scheduler, too, different bytes are different tenants.
func (r *reader) noteTenants(calls []Call) {
	if r.chosen[FieldTenant] == nil {
		r.note("No column names a tenant; -column tenant=NAME chooses one.")
		return
	}
	nameless, twins := 0, false
	byLook := map[string]string{}
	for _, c := range calls {
		if c.Tenant == "" {
			nameless++
			continue
		}
		look := strings.TrimRight(strings.ToLower(norm.NFKC.String(c.Tenant)), ".")
		if first, seen := byLook[look]; !seen {
			byLook[look] = c.Tenant
		} else if first != c.Tenant && !twins {
			twins = true
			r.note("Names that look alike, such as %+q and %+q, count as different tenants.", first, c.Tenant)
		}
	}
	if nameless > 0 {
		r.note("Rows with no tenant: %d. They count as one tenant.", nameless)
	}
}
