// Package peruser has the rules for a tenant's users that several packages share.
package peruser

import (
	"strconv"
	"strings"
)

// Full reports whether a user may queue no more. own counts the user's waiting jobs, and
// all the tenant's. A user may have bound jobs, and no more than remain free of the
// tenant's 3*bound. So one user's backlog never fills a colleague's queue.
func Full(own, all, bound int) bool { return own >= bound || (own+all)/3 >= bound }

const mark = "\x1fuser:"

// Key returns a name for a tenant's user that no other user or tenant has. With no
// user it is the tenant's own name, unless that could be taken for a user's.
func Key(tenant, user string) string {
	if user == "" && !strings.HasPrefix(tenant, mark) {
		return tenant
	}
	return mark + strconv.Itoa(len(tenant)) + ":" + tenant + "/" + user
}
