TOOL := go tool -modfile=tools.mod

# go.mod has the oldest dependencies that we support. Released binaries use the newest.
NEWEST := -modfile=$(CURDIR)/newest.mod

# Property tests are seeded, so that a run can be repeated. RAPID_SEED=0 picks at random.
RAPID_SEED ?= 1
export RAPID_SEED

.PHONY: test test-quick test-oldest test-pods lint apidiff cross dist images push manifests test-release fuzz mutants mutants-mechanical chaos bench bench-micro bench-servers bench-pods

# GOFLAGS reaches the programs that tests build. "lint" runs go vet.
# The tests on real servers mostly wait, so more of them run at once than there are cores, and the longest starts first.
TEST = assets=$$(GOFLAGS="$(GOFLAGS)" go run ./internal/cmd/fetch) && \
	KUBEBUILDER_ASSETS=$$assets go test -vet=off -count=1 -p=4 -parallel=8 -timeout=20m $(TESTFLAGS)
test:
	export GOFLAGS="$(GOFLAGS) $(NEWEST)"; $(TEST) -race ./internal/suite/openstack ./...

# The library's own tests, in simulated time. It needs only Go.
test-quick:
	go test $(TESTFLAGS) ./barrier/... ./diffset ./fipalloc/... ./lbwait/... ./leader/... ./requeue ./requeue/informer ./requeue/requeuetest

# The library, and the suites whose outcome depends on Kubernetes' libraries. "test" has run them with -race.
test-oldest:
	$(TEST) $$(go list ./... | grep -vE '/(examples|internal/(cmd|suite))/') \
		./examples/kubebuilder ./internal/suite/e2e ./internal/suite/guides

lint:
	go mod tidy -diff
	go mod tidy -diff $(NEWEST)
	go vet -tags release,pods ./...
	$(TOOL) golangci-lint run ./...

apidiff:
	.ci/apidiff

# The public packages build for other systems too. Nothing is run, so nothing is optimised.
CROSS ?= darwin/arm64 windows/amd64
cross:
	public=$$(go list ./... | grep -vE '/(internal|examples)(/|$$)') && \
	for platform in $(CROSS); do \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} \
			go build -trimpath -gcflags='all=-N -l -dwarf=false' $$public || exit; \
	done

APPS := hcloud-floater ip-operator kubebuilder lease-reaper octavia-lb octavia-operator
ARCHS := amd64 arm64
DIST ?= dist
VERSION ?= $(shell git describe --tags --always --dirty)
dist:
	for arch in $(ARCHS); do \
		rm -rf "$(DIST)/linux-$$arch" && \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build $(NEWEST) -trimpath -o "$(DIST)/linux-$$arch/" \
			-ldflags '-s -w -X github.com/keelson/keelson/examples/internal/cli.version=$(VERSION)' \
			$(APPS:%=./examples/%) || exit; \
	done
	cp LICENSE "$(DIST)"
	cd "$(DIST)" && sha256sum LICENSE $(ARCHS:%=linux-%/*) >SHA256SUMS

images: dist
	go run $(NEWEST) ./internal/cmd/images -dist "$(DIST)" -archs "$(ARCHS)" -version "$(VERSION)" $(APPS)

# crane uses the credentials of "docker login", or of "go tool -modfile=tools.mod crane auth login".
push:
	$(if $(strip $(REGISTRY)),,$(error name your registry, as in: make push REGISTRY=registry.example/team))
	$(MAKE) images
	for app in $(APPS); do \
		$(TOOL) crane push $(CRANEFLAGS) "$(DIST)/images/$$app" "$(patsubst %/,%,$(strip $(REGISTRY)))/$$app:$(VERSION)" || exit; \
	done

manifests:
	clients=$$(go run ./internal/cmd/fetch -clients) && PATH="$$clients:$$PATH" examples/internal/chart/generate.sh

# It needs root, and the packages that docs/testing.md lists.
PODS = go test $(NEWEST) -tags pods -count=1 -parallel=16 -timeout=30m ./internal/suite/pods
test-pods:
	$(PODS) $(TESTFLAGS)

# Apart from "test", because it compiles every dependency several times more.
test-release:
	go test -tags release -count=1 -timeout=40m $(TESTFLAGS) ./internal/suite/release
	assets=$$(go run ./internal/cmd/fetch) && KUBEBUILDER_ASSETS=$$assets \
		go test -tags release -count=1 -run FirstRelease $(TESTFLAGS) ./examples/ip-operator

FUZZ ?= .
FUZZTIME ?= 30s
fuzz:
	.ci/fuzz '$(FUZZ)' $(FUZZTIME) $(FUZZFLAGS)

mutants:
	assets=$$(go run ./internal/cmd/fetch) && \
	KUBEBUILDER_ASSETS=$$assets go run ./internal/cmd/mutants "$$MUTANTS"

# Gremlins runs a package's tests once for each changed operator, so it takes one package.
PACKAGE ?= ./diffset
mutants-mechanical:
	$(TOOL) gremlins unleash --timeout-coefficient 10 $(PACKAGE)

# Rounds are separate runs, so that Keelson and its peers are interleaved.
BENCH ?= Queue|TermEnd|Overtake|Equal|Diff
ROUNDS ?= 7
bench: bench-micro bench-servers bench-pods

bench-micro:
	mkdir -p dist
	go test $(NEWEST) -c -o dist/peers.test ./internal/suite/peers
	for round in $$(seq $(ROUNDS)); do \
		dist/peers.test -test.run '^$$' -test.bench '$(BENCH)' -test.benchtime 300ms || exit; \
	done >dist/micro.txt
	$(TOOL) benchstat -col /impl dist/micro.txt
	go run ./internal/cmd/ratios <dist/micro.txt

# These take their own samples. KEELSON_SCALE=10 makes the applications' ten times as large.
bench-servers:
	mkdir -p dist
	go test $(NEWEST) ./internal/suite/peers -run Noticing -v -bench Once -benchtime 1x >dist/servers.txt
	assets=$$(go run ./internal/cmd/fetch) && KUBEBUILDER_ASSETS=$$assets GOFLAGS="$(GOFLAGS) $(NEWEST)" \
		go test -p 1 ./requeue/requeuetest ./internal/suite/e2e ./examples/... -run '^$$' -bench . -benchtime 1x -timeout 30m >>dist/servers.txt || \
		{ cat dist/servers.txt; exit 1; }
	grep 'Cluster API' dist/servers.txt
	go run ./internal/cmd/ratios <dist/servers.txt

bench-pods:
	$(PODS) -run '^$$' -bench . -benchtime 1x

# SEED=0 picks one.
SEED ?= 0
FAULTS ?= 57
chaos:
	go run $(NEWEST) ./internal/cmd/chaos -seed $(SEED) -faults $(FAULTS)
