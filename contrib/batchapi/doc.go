// Package batchapi runs work that can wait through OpenAI's and Anthropic's batch APIs,
// at half price and within each tenant's budgets. Submit one request with a deadline, and
// later your handler gets its reply or its error. The work is kept in PostgreSQL and
// carried out by River.
//
// A provider's batch is not the scheduler's Batch priority, which orders live calls at
// the full price. A request runs at that priority when its deadline leaves no room for a
// provider's batch.
//
// # Guarantees
//
//   - Every accepted request gets one result, which is delivered at least once.
//   - A request's cost is held in its tenant's budgets before it is sent, and stays held
//     across restarts.
//   - A request that the provider may have billed is never sent again.
//   - Tenants share the provider's batch quota by weight.
//
// # What it does not promise
//
// If it cannot tell whether the provider has a request, it waits to find out and may miss
// the deadline, so that nothing is paid for twice. It has been tested against a fake and
// against recordings, and never against a live provider.
//
// A Client is safe for concurrent use, and any number of replicas may share its tables.
package batchapi
