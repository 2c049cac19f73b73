TOOL := go tool -modfile=tools.mod

# Property tests are seeded, so that a run can be repeated. RAPID_SEED=0 picks at random.
RAPID_SEED ?= 1
export RAPID_SEED

.PHONY: test lint bench

# The tests on real servers mostly wait, so more of them run at once than there are cores.
test:
	assets=$$(go run ./internal/controlplane/fetch) && \
	KUBEBUILDER_ASSETS=$$assets go test -race -count=1 -parallel=8 -timeout=20m $(TESTFLAGS) ./...

lint:
	go mod tidy -diff
	go vet ./...
	$(TOOL) golangci-lint run ./...

# Rounds are separate runs, so that Keelson and its peers are interleaved.
BENCH ?= .
ROUNDS ?= 10
bench:
	mkdir -p dist
	go test -c -o dist/peers.test ./internal/peers
	for round in $$(seq $(ROUNDS)); do \
		dist/peers.test -test.run '^$$' -test.bench '$(BENCH)' -test.benchtime 300ms || exit; \
	done >dist/bench.txt
	$(TOOL) benchstat -col /impl dist/bench.txt
	go run ./internal/peers/ratios <dist/bench.txt
