package scheduler

// ErrQuotaExceeded is the same value as ErrBudgetExceeded.
//
// Deprecated: Use [ErrBudgetExceeded]. A provider's quota is [ErrProviderQuota].
var ErrQuotaExceeded = ErrBudgetExceeded

// ErrRateLimited is the same value as ErrTenantLimit.
//
// Deprecated: Use [ErrTenantLimit]. A provider's rate limit is [ClassRateLimit].
var ErrRateLimited = ErrTenantLimit

// ReasonRateLimited is the same value as ReasonTenantLimit.
//
// Deprecated: Use [ReasonTenantLimit].
const ReasonRateLimited = ReasonTenantLimit
