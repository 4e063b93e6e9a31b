# Each target installs what it needs and lacks. `make help` lists them.

TIDEMARK_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tidemark
export TIDEMARK_TOOLS
export PATH := $(TIDEMARK_TOOLS)/bin:$(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

NEED := @tests/services/install.sh
# Through env, because some versions of make look for a program on the PATH that they started with.
CARGO := env cargo

.PHONY: help demo test lint services services-down chaos bench bench-micro
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{ printf "  make %-14s %s\n", $$1, $$2 }'

demo: ## Show a forged result and a held entry, with no servers
	$(NEED) build
	$(CARGO) run --locked --quiet -- demo

test: ## Run every test, on real servers
	$(NEED) build kafka redis kcat
	$(CARGO) test --locked

lint: ## Check format and lints
	$(NEED) build lint
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets --all-features -- -D warnings
	shellcheck -x tests/services/*.sh

services: ## Start Kafka and Redis on loopback, at their usual ports
	$(NEED) kafka redis kcat
	@tests/services/services.sh up

services-down: ## Stop them, and delete their data
	@tests/services/services.sh down

chaos: ## Run the long fault test (options go in ARGS)
	$(NEED) build kafka redis kcat
	$(CARGO) test --locked --release --test chaos -- --full $(ARGS)

bench: ## Measure against Kafka Streams (options go in ARGS)
	$(NEED) build kafka redis kcat
	$(CARGO) bench --locked --features internals --bench compare -- $(ARGS)

bench-micro: ## Measure the parsers, the verifier and the processors alone
	$(NEED) build
	$(CARGO) bench --locked --features internals --bench micro -- $(ARGS)
