// Package peruser has the rules for a tenant's users that several packages share.
package peruser

import (
	"strconv"
	"strings"
)

// Full reports whether a user who has own of a tenant's all waiting jobs may add no
// more. Each user has the tenant's bound, and together they have three times as much,
// of which nobody may take more than is left. So one user's backlog refuses a colleague
// nothing, and several leave room for those with few jobs.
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
