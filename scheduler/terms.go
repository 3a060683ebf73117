package scheduler

import "github.com/llmsched/llmsched/spendcap"

// terms are what a call says of who pays and how, beyond its tenant.
type terms struct {
	user         string
	budgets      []spendcap.Budget
	waitForLimit bool
}

// keepTerms follows describe, before the job is shared.
func (j *job) keepTerms(call *Call) {
	if call.User == "" && len(call.Budgets) == 0 && !call.WaitForLimit {
		return
	}
	if j.rare == nil {
		j.rare = new(rareFields)
	}
	j.rare.terms = &terms{user: call.User, budgets: privateCopy(call.Budgets), waitForLimit: call.WaitForLimit}
}

func privateCopy(budgets []spendcap.Budget) []spendcap.Budget {
	budgets = cloneBudgets(budgets)
	for i := range budgets {
		budgets[i].Private = true
	}
	return budgets
}

// terms returns a copy, to the goroutine that has the job or under its lock.
func (j *job) terms() terms {
	if j.rare == nil || j.rare.terms == nil {
		return terms{}
	}
	return *j.rare.terms
}

// User implements tenant.Call.
func (j *job) User() string { return j.terms().user }
