# docs/testing.md describes the targets.
PROFILE ?= dev
BUILT = target/$(patsubst dev,debug,$(PROFILE))
HARNESS = $(BUILT)/mpistage-harness
LINTERS = $(HOME)/.cache/mpistage-test/lint/bin
SHELL_SCRIPTS = $(shell git grep -lIE '^\#!.*\b(ba)?sh$$' -- ':!*.md' ':!*.rs')
PYTHON_SOURCES = $(shell git ls-files '*.py' ':!tests/programs' ':!wrappers/spack')

.PHONY: all setup harness cases test demo soak lint format test-pack

all:
	cargo build --release

include $(wildcard mk/*.mk)

setup:
	@tests/setup test

harness: setup sim
	cargo build --profile $(PROFILE) -p mpistage -p mpistage-harness

# make cases ONLY='p2p stage mpich4'
cases: harness
	$(HARNESS) $(ONLY)

test: harness
	PATH="$$PATH:$(HOME)/.cache/mpistage-test/ptxas/bin" cargo test --profile $(PROFILE) --workspace
	$(HARNESS)

demo:
	@tests/setup demo
	cargo build --release
	@demo/run target/release

soak: PROFILE = release
soak: harness
	$(HARNESS) --long million-soak $(ONLY)

test-pack: PROFILE = release
test-pack: harness
	rm -rf target/test-pack
	$(HARNESS) --pack target/test-pack
	find target/test-pack -type f -exec strip --strip-debug {} +

# rustfmt does not find the groups of cases by itself: a build script names them.
format:
	cargo fmt --all $(CHECK)
	rustfmt --edition 2024 $(CHECK) tests/harness/src/cases/*.rs

lint:
	@tests/setup lint
	$(MAKE) --no-print-directory format CHECK=--check
	cargo clippy --workspace --all-targets -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	$(LINTERS)/ruff check --no-cache .
	$(LINTERS)/ruff format --no-cache --check .
	$(if $(PYTHON_SOURCES),$(LINTERS)/mypy --cache-dir target/mypy --strict --ignore-missing-imports $(PYTHON_SOURCES))
