# Each target first installs the Debian packages that it lacks: see scripts/install-packages.

THAWBOX := $(or $(CARGO_TARGET_DIR),target)/release/thawbox
GUEST := --manifest-path guest/Cargo.toml
# Has cargo start each test binary under kvm_amd inside QEMU, without building it again.
NESTED := --config 'target."cfg(unix)".runner="scripts/nested-kvm"'
HAS_KVM := $(shell test -r /dev/kvm -a -w /dev/kvm && echo yes)
LINTERS := target/linters

.PHONY: help demo test test-host test-guest test-nested lint bench
.NOTPARALLEL:

help:
	@echo 'make demo    build thawbox and run four commands in sandboxes'
	@echo 'make test    run every test (its parts: test-host, test-guest, test-nested)'
	@echo 'make lint    check formatting, lints and types'
	@echo 'make bench   run the benchmarks'

packages-%:
	@scripts/install-packages $*

demo: packages-demo
	cargo build --release --package thawbox-cli
	$(THAWBOX) run -- python3 -c 'import json, hashlib; print(hashlib.sha256(json.dumps([1]).encode()).hexdigest())'
	$(THAWBOX) run -- bash -c 'seq 1000 | sort -rn | head -n 3'
	$(THAWBOX) run -- bash -c 'rm -rf --no-preserve-root / 2>/dev/null; test ! -e /usr/bin/ls && echo gone'
	$(THAWBOX) run -- ls /usr/bin/ls

test: test-host test-guest test-nested

test-host: packages-test
ifdef HAS_KVM
	cargo test --workspace
else
	@echo 'No usable /dev/kvm: the engine tests and main_job run inside QEMU.'
	@echo 'SKIPPED: the other tests of thawbox-cli, which are too slow there.'
	cargo test --package thawbox-snapshotter --package thawbox-image
	cargo test $(NESTED) --package thawbox --tests
endif

test-guest: packages-test
	cargo test $(GUEST) --workspace --features hosted

# --workspace selects the same features as test-host, so its build is reused.
test-nested: packages-test
	cargo test $(NESTED) --workspace --test main_job

lint: packages-lint $(LINTERS)/installed
	cargo fmt --all --check
	cargo fmt $(GUEST) --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy $(GUEST) --workspace --release -- -D warnings
	cargo clippy $(GUEST) --workspace --all-targets --features hosted -- -D warnings
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(LINTERS)/bin/mypy
	shellcheck --severity=warning .ci/run $$(grep -rlE '^#!.*sh$$' scripts)

$(LINTERS)/installed: scripts/linters.txt | packages-lint
	/usr/bin/python3 -m venv --clear $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --requirement $<
	touch $@

bench: packages-bench
	cargo bench --workspace --bench '*'
