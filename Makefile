TOOL := go tool -modfile=tools.mod

# Property tests are seeded, so that a run can be repeated. RAPID_SEED=0 picks at random.
RAPID_SEED ?= 1
export RAPID_SEED

.PHONY: test lint bench bench-micro bench-servers

# The tests on real servers mostly wait, so more of them run at once than there are cores.
test:
	assets=$$(go run ./internal/controlplane/fetch) && \
	KUBEBUILDER_ASSETS=$$assets go test -race -count=1 -parallel=8 -timeout=20m $(TESTFLAGS) ./...

lint:
	go mod tidy -diff
	go vet ./...
	$(TOOL) golangci-lint run ./...

# Rounds are separate runs, so that Keelson and its peers are interleaved.
BENCH ?= Queue|TermEnd|Overtake|Equal|Diff
ROUNDS ?= 7
bench: bench-micro bench-servers

bench-micro:
	mkdir -p dist
	go test -c -o dist/peers.test ./internal/peers
	for round in $$(seq $(ROUNDS)); do \
		dist/peers.test -test.run '^$$' -test.bench '$(BENCH)' -test.benchtime 300ms || exit; \
	done >dist/micro.txt
	$(TOOL) benchstat -col /impl dist/micro.txt
	go run ./internal/peers/ratios <dist/micro.txt

# These take their own samples, and fail if they miss their targets.
bench-servers:
	mkdir -p dist
	go test ./internal/peers -run Noticing -v -bench Once -benchtime 1x >dist/servers.txt
	assets=$$(go run ./internal/controlplane/fetch) && KUBEBUILDER_ASSETS=$$assets \
		go test -p 1 ./internal/e2e ./examples/... -run '^$$' -bench . -benchtime 1x -timeout 30m >>dist/servers.txt || \
		{ cat dist/servers.txt; exit 1; }
	grep 'Cluster API' dist/servers.txt
	go run ./internal/peers/ratios <dist/servers.txt

# SEED=0 picks one.
SEED ?= 0
FAULTS ?= 47
.PHONY: chaos
chaos:
	go run ./internal/chaos/run -seed $(SEED) -faults $(FAULTS)
