# Each target installs what it needs and lacks. `make help` lists them.

TIDEMARK_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tidemark
export TIDEMARK_TOOLS
export PATH := $(TIDEMARK_TOOLS)/bin:$(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

NEED := @tests/services/install.sh
# Through env, because some versions of make look for a program on the PATH that they started with.
CARGO := env cargo

# Many tests wait for a server's timer, which leaves room for one more.
RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc 2>/dev/null || echo 1) + 1)))

.PHONY: help demo test test-msk-iam test-install test-upgrade test-operations test-image test-oracle lint services services-down chaos bench bench-micro fuzz
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{ printf "  make %-16s %s\n", $$1, $$2 }'

demo: ## Show a forged result and a held entry, with no servers
	$(NEED) build
	$(CARGO) run --locked --bin tidemark -- demo

test: ## Run the tests on real servers, with a short fault test
	$(NEED) build kafka redis valkey kcat curl openssl python helm kubernetes prometheus jaeger chromium registry confluent
	RUST_TEST_THREADS=$(RUST_TEST_THREADS) $(CARGO) test --locked --no-fail-fast

test-msk-iam: ## Build with AWS's SDK, and sign in to a broker that checks IAM's tokens
	$(NEED) build kafka redis kcat openssl helm
	$(CARGO) test --locked --features msk-iam --test it msk_iam

test-install: ## Install the last commit from git and from its crate, and run the demo
	$(NEED) build
	tests/it/deploy/install.sh

test-upgrade: ## Roll a live application from the release to this build, with Redis kept and with Redis lost
	$(NEED) build kafka redis kcat
	tests/chaos/upgrade.sh $(ARGS)

test-operations: ## Repartition and restore a million members, and try many orders of commands and old acks
	$(NEED) build kafka redis kcat
	$(CARGO) test --locked --release --test it operations:: -- --ignored --nocapture --test-threads 1

test-image: ## Build the Dockerfile with buildah on a base of Debian's packages, and run the demo in it (needs root)
	$(NEED) build image
	tests/it/deploy/image.sh

test-oracle: ## Compare seeded jobs with Kafka Streams' test driver (options go in ARGS)
	$(NEED) build java python
	$(CARGO) build --locked --bin tidemark
	mvn -B -q -f tests/oracle/pom.xml
	tests/oracle/run.py $(ARGS)

lint: ## Check the format, lints and types of every language here
	$(NEED) build lint java node go python confluent
	$(CARGO) fmt --check
	tests/layers/check.sh
	$(CARGO) clippy --locked --all-targets --all-features -- -D warnings
	shellcheck -x .ci/run $$(find tests benches -name target -prune -o -name '*.sh' -print)
	luacheck --quiet --std lua51 --read-globals redis KEYS ARGV -- src/redis
	npm ci --silent --no-audit --no-fund --prefix src/http/page && npm run --silent --prefix src/http/page lint
	ruff check --quiet --no-cache --line-length 120 tests examples
	ruff format --quiet --no-cache --line-length 120 --check tests examples
	$(TIDEMARK_TOOLS)/confluent/bin/mypy --strict --cache-dir=/dev/null examples/agent
	! gofmt -d tests/services/registry | grep . && CGO_ENABLED=0 go -C tests/services/registry vet
	mvn -B -q -f benches/peer/pom.xml
	mvn -B -q -f tests/oracle/pom.xml

services: ## Start Kafka and Redis on loopback, at their usual ports
	$(NEED) kafka redis kcat
	@tests/services/services.sh up

services-down: ## Stop them, and delete their data
	@tests/services/services.sh down

chaos: ## Run the long fault test on three brokers, with a Redis Cluster and with Sentinel (options go in ARGS)
	$(NEED) build kafka redis kcat
	$(CARGO) test --locked --release --test chaos -- --full $(ARGS)

bench: ## Measure against Kafka Streams (options go in ARGS)
	$(NEED) build kafka redis kcat
	$(CARGO) bench --locked --features internals --bench compare -- $(ARGS)

bench-micro: ## Measure the parsers, the verifier and the processors alone
	$(NEED) build
	$(CARGO) bench --locked --features internals --bench micro -- $(ARGS)

fuzz: ## Fuzz the parsers (ARGS is the seconds for each; default 60)
	$(NEED) build
	tests/fuzz/run.sh $(ARGS)
