# The pattern "work" matches the packages of every module in go.work.
PACKAGES ?= work
MODULE_DIRS = $(shell go list -m -f '{{.Dir}}')

GOLANGCI_LINT_VERSION = 2.12.2
ACTIONLINT_VERSION = 1.7.12
BENCHSTAT_VERSION = v0.0.0-20260908200009-22c9c6c9d4da
APIDIFF_VERSION = v0.0.0-20261121134650-e1094eeca1b5

# A shared cache replays findings under another checkout's paths, where exclusions miss them.
export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache

TESTFLAGS ?=
FUZZTIME ?= 30s
RECORDED ?= ../shared/recorded

.PHONY: bench bench-stores apicheck install-check require-root modcheck soak
.PHONY: help build test lint fuzz demo scoreboard real recorded batch fleet

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build and vet every module
	go build $(PACKAGES)
	go vet $(PACKAGES)

test: ## Test every module and list what was skipped (RACE=1 adds the race detector)
	@go run ./internal/lab/testsummary go test -json $(if $(RACE),-race) $(TESTFLAGS) $(PACKAGES)

lint: bin/golangci-lint bin/actionlint ## Lint every module and the workflow
	@for dir in $(MODULE_DIRS) examples/limiters; do \
		echo "golangci-lint $$dir"; \
		(cd "$$dir" && "$(CURDIR)/bin/golangci-lint" run ./...) || exit 1; \
	done
	bin/actionlint .github/workflows/*.yml

fuzz: ## Run every fuzzer for FUZZTIME each (default 30s)
	@.ci/fuzz $(FUZZTIME) $(PACKAGES)

# The race detector multiplies the memory of each tenant, so its run has fewer of them.
SOAK = -count=1 -v -timeout 60m ./internal/lab/soak -soak.full -soak.seed=$(or $(SEED),0)
soak: ## Stress every entry point, at full size and then under the race detector (SEED=n repeats a mix)
	go test $(SOAK)
	go test -race $(SOAK) -soak.tenants=100000

demo: ## Compare one FIFO queue with the scheduler, no key needed (TRACE=file uses your calls; SERVE=127.0.0.1:8080 serves the status page)
	@go run $(if $(SERVE),,-tags noserve) ./examples/demo $(if $(TRACE),-trace "$(TRACE)") $(if $(SERVE),-serve "$(SERVE)") $(if $(STARVE),-starve) $(DEMOFLAGS)

scoreboard: ## Measure pacing and fairness beside the baselines, in virtual time (TRACES=dir uses real call sizes)
	@go run ./internal/lab/sim/cmd/scoreboard $(if $(TRACES),-traces "$(TRACES)")
	@echo; go test -C internal/lab/pools -count=1 -pools.full
	@echo; go test -C examples/limiters -count=1 -timeout 60m -full

real: ## Measure against nginx and llama.cpp on loopback, in real time (about 10 minutes)
	@go test -C examples/limiters -count=1 -timeout 60m -run Real -real

recorded: ## Score the charges for recorded provider traffic against its bills (RECORDED=dir; V=1 lists the misses)
	@go run ./internal/lab/recorded $(if $(V),-v) "$(RECORDED)"

batch: ## Run a night's work through the providers' batch APIs, on PostgreSQL and a fake
	@go run ./examples/batch

fleet: ## Run three replicas on Redis and PostgreSQL, on loopback
	@go run ./examples/fleet

bench: bin/benchstat ## Time the library beside its peers (SUITES=, ROUNDS=6, BENCHTIME=400ms, CPU=1,2)
	@.ci/bench $(or $(SUITES),interactive sharing batch fairqueue memory headers transport)

bench-stores: bin/benchstat ## The same for the Redis, SQL and River modules, on real servers
	@BENCHTIME=$(or $(BENCHTIME),2s) .ci/bench $(or $(SUITES),redis sql river)

apicheck: bin/apidiff ## Fail if a module's API is incompatible with the last release's, or with that of commit BASE
	@.ci/apicheck "$(BASE)"

install-check: ## Install every module as a user would, and run a program that imports them
	@.ci/install-check

require-root: ## Make the contrib modules require the newest root that is on main (VERSION= names a release instead)
	@.ci/require-root $(VERSION)

modcheck: ## Check that every module is tidy, and that the published ones build on their own
	@.ci/modcheck

bin/benchstat:
	GOBIN="$(CURDIR)/bin" GOWORK=off go install golang.org/x/perf/cmd/benchstat@$(BENCHSTAT_VERSION)

bin/apidiff:
	GOBIN="$(CURDIR)/bin" GOWORK=off go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

bin/golangci-lint:
	.ci/install-tool golangci-lint $(GOLANGCI_LINT_VERSION) github.com/golangci/golangci-lint/v2/cmd/golangci-lint

bin/actionlint:
	.ci/install-tool actionlint $(ACTIONLINT_VERSION) github.com/rhysd/actionlint/cmd/actionlint
