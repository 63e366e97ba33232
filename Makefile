# docs/testing.md describes the targets.
PROFILE ?= dev
BUILT = target/$(patsubst dev,debug,$(PROFILE))
HARNESS = $(BUILT)/mpistage-harness
CACHE = $(HOME)/.cache/mpistage-test
LINTERS = $(CACHE)/lint/bin
MPI4PY_LAUNCHER = $(CACHE)/openmpi5/bin/mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2 \
	--mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,sm --mca osc ^ucx
FUZZ_SECONDS ?= 300
FUZZ_FLAGS = -Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters \
	pc-table trace-compares)
SHELL_SCRIPTS = $(shell git grep -lIE '^\#!.*\b(ba)?sh$$' -- ':!*.md' ':!*.rs')
PYTHON_SOURCES = $(shell git ls-files '*.py' ':!tests/programs' ':!wrappers/spack')

.PHONY: all setup harness cases test demo soak fuzz test-mpi4py lint format test-pack

all:
	cargo build --release

include $(wildcard mk/*.mk)

setup:
	@tests/setup test

harness: setup sim
	cargo build --profile $(PROFILE) -p mpistage -p mpistage-harness --lib --bins --examples

# make cases ONLY='p2p stage mpich4'
cases: harness
	$(HARNESS) $(ONLY)

test: harness
	cargo test --profile $(PROFILE) --workspace
	$(HARNESS)

demo:
	@tests/setup demo
	cargo build --release
	@demo/run target/release

soak: PROFILE = release
soak: harness
	$(HARNESS) --long million-soak $(ONLY)

# Naming the target keeps the coverage flags away from build scripts.
fuzz: HOST = $(shell rustc --print host-tuple)
fuzz:
	RUSTFLAGS='$(FUZZ_FLAGS)' cargo build -p mpistage-fuzz --all-features --target $(HOST) --target-dir target/fuzz
	mkdir -p target/fuzz/corpus
	target/fuzz/$(HOST)/debug/mpistage-fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -timeout=10 \
		-artifact_prefix=target/fuzz/ target/fuzz/corpus tests/fuzz/seeds

test-mpi4py: harness
	MPI4PY_LIBMPI=$(CACHE)/openmpi5/lib/libmpi.so.40 $(CACHE)/python/bin/python tests/mpi4py_suite.py \
		$(BUILT)/libmpistage.so '$(MPI4PY_LAUNCHER)' $(ONLY)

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
