# docs/performance.md describes the benchmark.
BENCH ?= figures wide limits cpu-lammps
BENCH_PEERS ?= $(HOME)/.cache/mpistage-bench
BENCH_MPICC ?= mpicc.openmpi
BENCH_MPIFC ?= mpif90.openmpi
BENCH_NVCC ?= nvcc

BENCH_OUT = target/bench
BENCH_MAIN = bench/program/main.c
BENCH_C = $(filter-out $(BENCH_MAIN),$(wildcard bench/program/*.c))
BENCH_SOURCES = $(BENCH_MAIN) $(BENCH_C) $(wildcard bench/program/*.h)
# GCC 12 takes MPICH's MPI_STATUSES_IGNORE, the address 1, for an empty array.
BENCH_CFLAGS = -std=gnu11 -O3 -fopenmp -Wall -Wextra -Werror --param=min-pagesize=0
BENCH_LIBS = -ldl -lm

# The rows that need a missing compiler or peer are reported as not built.
BENCH_PROGRAMS = $(BENCH_OUT)/mpibench-openmpi $(BENCH_OUT)/libmpibench.so \
	$(if $(shell command -v $(BENCH_MPIFC)),$(BENCH_OUT)/mpibench-fortran) \
	$(if $(shell command -v $(BENCH_NVCC)),$(BENCH_OUT)/kernels.ptx) \
	$(if $(wildcard $(BENCH_PEERS)/mvapich/include/mpi.h),$(BENCH_OUT)/mpibench-mvapich)

.PHONY: bench bench-peers bench-programs bench-docs

bench: bench-peers
	cargo build --release
	$(MAKE) --no-print-directory bench-programs
	python3 bench/run.py time $(BENCH) --peers-prefix '$(BENCH_PEERS)' --output $(BENCH_OUT)/run.json

bench-peers:
	bench/get-peers '$(BENCH_PEERS)'

bench-programs: $(BENCH_PROGRAMS)

# make bench-docs RUNS='figures.json wide.json'
RUNS ?= $(BENCH_OUT)/run.json
bench-docs:
	python3 bench/run.py docs $(RUNS)

$(BENCH_OUT):
	mkdir -p $@

$(BENCH_OUT)/mpibench-openmpi: $(BENCH_SOURCES) | $(BENCH_OUT)
	$(BENCH_MPICC) $(BENCH_CFLAGS) -o $@ $(BENCH_MAIN) $(BENCH_C) $(BENCH_LIBS)

$(BENCH_OUT)/libmpibench.so: $(BENCH_SOURCES) | $(BENCH_OUT)
	$(BENCH_MPICC) $(BENCH_CFLAGS) -shared -fPIC -o $@ $(BENCH_C) $(BENCH_LIBS)

# MVAPICH needs libcuda.so.1, which a build host may lack.
$(BENCH_OUT)/mpibench-mvapich: $(BENCH_SOURCES) | $(BENCH_OUT)
	$(CC) $(BENCH_CFLAGS) -isystem '$(BENCH_PEERS)/mvapich/include' -o $@ $(BENCH_MAIN) $(BENCH_C) \
		'$(BENCH_PEERS)/mvapich/lib/libmpi.so' -Wl,--allow-shlib-undefined $(BENCH_LIBS)

$(BENCH_OUT)/rally.o: bench/program/rally.f90 | $(BENCH_OUT)
	$(BENCH_MPIFC) -O2 -Wall -Wextra -Werror -c -o $@ $<

$(BENCH_OUT)/mpibench-fortran: $(BENCH_SOURCES) $(BENCH_OUT)/rally.o
	$(BENCH_MPICC) $(BENCH_CFLAGS) -DRALLY=rally_in_fortran -o $@ $(BENCH_MAIN) $(BENCH_C) $(BENCH_OUT)/rally.o \
		-Wl,--as-needed $(shell $(BENCH_MPIFC) --showme:link) -lgfortran $(BENCH_LIBS)

$(BENCH_OUT)/kernels.ptx: bench/program/kernels.cu | $(BENCH_OUT)
	$(BENCH_NVCC) -std=c++17 -Werror all-warnings -ptx -o $@ $<
