# The simulated driver. Always optimised: it interprets kernels.
SIM_SOURCES := $(shell find tests/sim/src -name '*.rs') tests/sim/Cargo.toml tests/sim/build.rs

.PHONY: sim
sim: target/sim/libcuda.so.1

target/sim/libcuda.so.1: $(SIM_SOURCES)
	cargo build --quiet --release --package mpistage-sim --target-dir target/sim/build
	install -D target/sim/build/release/libmpistage_sim.so $@
	ln -sf libcuda.so.1 target/sim/libcuda.so
