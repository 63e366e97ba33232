# docs/install.md describes the targets.
PREFIX ?= /usr/local
INSTALL_FROM ?= target/release
DIST = mpistage-$(shell sed -n '/^version/{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)-linux-$(shell uname -m)

.PHONY: install portable dist wheel

# A rule on files, so that `sudo make install` after `make` needs no cargo.
target/release/mpistage: Cargo.toml Cargo.lock build.rs $(shell find src build -type f)
	cargo build --release --locked --target-dir target
	@touch $@

# Through the environment, where spaces and quotes need no escaping.
install: export INSTALL_TO = $(value DESTDIR)$(value PREFIX)
install: $(INSTALL_FROM)/mpistage
	packaging/install.sh $(INSTALL_FROM) "$$INSTALL_TO"

portable:
	packaging/build-portable.sh

dist: portable
	rm -rf target/dist/$(DIST)
	packaging/install.sh target/portable target/dist/$(DIST)
	tar -C target/dist --owner=0 --group=0 --sort=name -czf target/dist/$(DIST).tar.gz $(DIST)
	rm -rf target/dist/$(DIST)

wheel: portable
	PORTABLE_BUILD=target/portable python3 -m pip wheel --quiet --no-deps --wheel-dir target/dist .
