# Each target first installs the Debian packages that it lacks: see scripts/install-packages.

TARGET := $(or $(CARGO_TARGET_DIR),target)
THAWBOX := $(TARGET)/release/thawbox
GUEST := --manifest-path guest/Cargo.toml
# In the main target folder, it finds most of its dependencies compiled.
FUZZ := --manifest-path fuzz/Cargo.toml --target-dir $(TARGET)
# Has cargo start each test binary under kvm_amd inside QEMU, without building it again.
NESTED := --config 'target."cfg(unix)".runner="scripts/nested-kvm"'
HAS_KVM := $(shell test -r /dev/kvm -a -w /dev/kvm && echo yes)
LINTERS := target/linters
DATA_FRAME := import pandas as pd; print(pd.DataFrame({'x': [1, 2, 3], 'y': [4, 5, 6]}).sum().sum())

.PHONY: help demo test test-host test-guest test-fuzz test-nested test-cpython
.PHONY: lint docs bench results conformance soak
.NOTPARALLEL:

help:
	@echo 'make demo         build thawbox and run a few commands in sandboxes'
	@echo 'make test         run every test (its parts: test-host, -guest, -fuzz, -nested, -cpython)'
	@echo 'make lint         check formatting, lints and types'
	@echo 'make docs         regenerate docs/compatibility.md from the table of system calls'
	@echo 'make bench        run the criterion suite'
	@echo 'make results      measure Thawbox beside its peers, and rewrite the figures in results/'
	@echo "make conformance  compare CPython's tests with the host, and rewrite results/cpython.md"
	@echo 'make soak         check 100,000 mixed runs for faults and leaks, and rewrite results/soak.md'

packages-%:
	@scripts/install-packages $*

demo: packages-demo
	cargo build --release --package thawbox-cli
	$(THAWBOX) run -- python3 -c 'import json, hashlib; print(hashlib.sha256(json.dumps([1]).encode()).hexdigest())'
	$(THAWBOX) run -- bash -c 'seq 1000 | sort -rn | head -n 3'
	$(THAWBOX) run -- bash -c 'rm -rf --no-preserve-root / 2>/dev/null; test ! -e /usr/bin/ls && echo gone'
	$(THAWBOX) run -- ls /usr/bin/ls
	$(THAWBOX) eval --json -c 'print(1 + 1)'

test: test-host test-guest test-fuzz test-nested test-cpython

test-host: packages-test
ifdef HAS_KVM
	cargo test --workspace
else
	@echo 'No usable /dev/kvm: the engine tests and main_job run inside QEMU.'
	@echo 'SKIPPED: the other tests of thawbox-cli, which are too slow there.'
	cargo test --package thawbox-snapshotter --package thawbox-image
endif

test-guest: packages-test
	cargo test $(GUEST) --workspace --features hosted

test-fuzz: packages-test
ifdef HAS_KVM
	cargo test $(FUZZ)
else
	@echo 'SKIPPED: the archive target, which needs /dev/kvm.'
	cargo test $(FUZZ) -- --skip archive
endif

# --workspace selects the same features as test-host, so its build is reused.
test-nested: packages-test
	THAWBOX_TEST_KEEP_STORE=1 cargo test $(NESTED) --workspace --lib --test main_job

test-cpython: packages-test
ifdef HAS_KVM
	cargo build --workspace
	scripts/compare_cpython.py --quick --thawbox $(TARGET)/debug/thawbox
else
	@echo "SKIPPED: CPython's tests, which are too slow without /dev/kvm."
endif

lint: packages-lint $(LINTERS)/installed
	cargo fmt --all --check
	cargo fmt $(GUEST) --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	cargo clippy $(GUEST) --workspace --release -- -D warnings
	cargo clippy $(GUEST) --workspace --all-targets --all-features -- -D warnings
	@# As part of a build, Clippy uses the dependencies that test-fuzz has compiled.
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings cargo test $(FUZZ) --no-run
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(LINTERS)/bin/mypy
	shellcheck --severity=warning .ci/run $$(grep -rlE '^#!.*sh$$' scripts)

$(LINTERS)/installed: scripts/linters.txt | packages-lint
	/usr/bin/python3 -m venv --clear $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --requirement $<
	touch $@

docs: packages-lint
	REWRITE_DOCS=1 cargo test $(GUEST) --workspace --features hosted compatibility

bench: packages-bench
	cargo bench --workspace --bench suite

results: export THAWBOX_HOME := $(abspath $(TARGET))/results-templates
results: packages-bench
	cargo build --release --package thawbox-cli
	cargo bench --workspace --bench targets
	rm -rf $(THAWBOX_HOME)
	$(THAWBOX) bench --duration 6m --report results/sum
	$(THAWBOX) build pandas --with-package python3-pandas --preload pandas
	$(THAWBOX) bench --template pandas --code "$(DATA_FRAME)" --parts starts --duration 3m \
	    --peers process,fork,bubblewrap,runc,gvisor-restore --report results/pandas

conformance: packages-test
	cargo build --release --package thawbox-cli
	scripts/compare_cpython.py --thawbox $(THAWBOX)

soak: packages-demo
	THAWBOX_SOAK_RUNS=100000 THAWBOX_SOAK_RESULTS=$(CURDIR)/results/soak.md \
	    cargo test --release --package thawbox-cli --test soak -- --nocapture
