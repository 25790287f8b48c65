# Each target first installs the Debian packages that it lacks: see scripts/install-packages.

TARGET := $(or $(CARGO_TARGET_DIR),target)
THAWBOX := $(TARGET)/release/thawbox
# Every part selects the same features, so that one build serves them all.
HOST := --workspace --all-features
# As part of a build, Clippy needs no pass of its own over the dependencies.
CLIPPY := RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings
# The oldest that the release archive and the wheel run on: that of RHEL 8 and Debian 10.
GLIBC := 2.28
# The commit whose stored data every later one must open.
RELEASED := 15448f6
LANES := test-host test-clients test-guest test-fuzz test-nested test-cpython
TEST := scripts/scratch-home cargo test --no-fail-fast
GUEST := --manifest-path guest/Cargo.toml
# In the main target folder, it finds most of its dependencies compiled.
FUZZ := --manifest-path fuzz/Cargo.toml --target-dir $(TARGET)
HAS_KVM := $(shell test -r /dev/kvm -a -w /dev/kvm && echo yes)
LINTERS := target/linters
DATA_FRAME := import pandas as pd; print(pd.DataFrame({'x': [1, 2, 3], 'y': [4, 5, 6]}).sum().sum())
with-namespaces = if reason=$$(scripts/check-namespaces); then $(1); else echo "SKIPPED $@: $$reason"; fi

.PHONY: help demo build clients test test-host test-clients test-guest test-fuzz test-nested
.PHONY: test-cpython test-release lint docs bench results conformance soak dist check-install kvm
.NOTPARALLEL:

help:
	@echo 'make demo         build thawbox and run a few commands in sandboxes'
	@echo 'make test         run every test (test-host, -clients, -guest, -fuzz, -nested, -cpython)'
	@echo 'make test-release build the release, have it store data, and use all that with this build'
	@echo 'make lint         check formatting, lints and types'
	@echo 'make docs         regenerate docs/compatibility.md from the table of system calls'
	@echo 'make bench        run the criterion suite'
	@echo 'make results      measure Thawbox beside its peers, and rewrite the figures in results/'
	@echo "make conformance  compare CPython's tests with the host, and rewrite results/cpython.md"
	@echo 'make soak         check 100,000 mixed runs for faults and leaks, and rewrite results/soak.md'
	@echo 'make dist         build the release archive and the wheel, in $(TARGET)/dist'
	@echo 'make check-install  install Thawbox in each of the four ways, and run code with each'

packages-%:
	@scripts/install-packages $*

# Said before a build of several minutes, not after it.
kvm:
ifndef HAS_KVM
	$(error `make $(MAKECMDGOALS)` needs to read and write /dev/kvm: see "What the host needs" in README.md)
endif

demo: kvm packages-demo
	cargo build --release --package thawbox-cli
	$(THAWBOX) run -- python3 -c 'import json, hashlib; print(hashlib.sha256(json.dumps([1]).encode()).hexdigest())'
	$(THAWBOX) run -- bash -c 'seq 1000 | sort -rn | head -n 3'
	$(THAWBOX) run -- bash -c 'rm -rf --no-preserve-root / 2>/dev/null; test ! -e /usr/bin/ls && echo gone'
	$(THAWBOX) run -- ls /usr/bin/ls
	$(THAWBOX) eval --json -c 'print(1 + 1)'

build: packages-demo
	cargo build $(HOST) --all-targets

clients: packages-test
	scripts/install-clients

test: packages-test
	@failed=; for lane in $(LANES); do $(MAKE) --no-print-directory $$lane || failed="$$failed $$lane"; done; \
	    test -z "$$failed" || { echo "FAILED:$$failed" >&2; exit 1; }

test-host: packages-test build
ifdef HAS_KVM
	$(TEST) $(HOST)
else
	@echo "No usable /dev/kvm: the engine's unit tests and tests/smoke run inside QEMU."
	@echo 'SKIPPED: the other tests of thawbox and thawbox-cli.'
	$(TEST) $(HOST) --exclude thawbox --exclude thawbox-cli
endif

test-clients: clients build
ifdef HAS_KVM
	test $$(id -u) != 0 || scripts/debian-image $(TARGET)/tmp/debian
	$(call with-namespaces,scripts/offline scripts/with-build $(TARGET)/debug target/clients/bin/pytest --quiet tests)
else
	@echo 'SKIPPED: the tests with real clients and servers, which need /dev/kvm.'
endif

test-guest: packages-test
	$(TEST) $(GUEST) --workspace --features hosted

test-fuzz: packages-test
ifdef HAS_KVM
	$(TEST) $(FUZZ)
else
	@echo 'SKIPPED: the archive target, which needs /dev/kvm.'
	$(TEST) $(FUZZ) -- --skip archive
endif

test-nested: packages-test build
	scripts/nested-tests $(HOST)

test-cpython: packages-test build
ifdef HAS_KVM
	$(call with-namespaces,scripts/scratch-home scripts/compare_cpython.py --quick --thawbox $(TARGET)/debug/thawbox)
else
	@echo "SKIPPED: CPython's tests, which are too slow without /dev/kvm."
endif

test-release: kvm packages-release clients build
	released=$$(scripts/build-release $(RELEASED) $(TARGET)/released) && THAWBOX_RELEASED=$$released \
	    scripts/offline scripts/with-build $(TARGET)/debug target/clients/bin/pytest --quiet tests/release/release.py

lint: packages-lint $(LINTERS)/installed
	cargo fmt --all --check
	cargo fmt $(GUEST) --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	$(CLIPPY) cargo build $(HOST) --all-targets
	cargo clippy $(GUEST) --workspace --release -- -D warnings
	$(CLIPPY) cargo test $(GUEST) --workspace --features hosted --no-run
	$(CLIPPY) cargo test $(FUZZ) --no-run
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/ruff format --check
	$(LINTERS)/bin/mypy
	shellcheck --severity=warning .ci/run $$(grep -rlE '^#!.*sh$$' scripts)

$(LINTERS)/installed: scripts/linters.txt | packages-lint
	/usr/bin/python3 -m venv --clear $(LINTERS)
	$(LINTERS)/bin/pip install --quiet --no-cache-dir --requirement $<
	touch $@

docs: packages-lint
	REWRITE_DOCS=1 cargo test $(GUEST) --workspace --features hosted compatibility

bench: kvm packages-bench
	cargo bench --workspace --bench suite

# One build makes the command, the Python package and the benchmark, so they share their dependencies.
results: export THAWBOX_HOME := $(abspath $(TARGET))/results-templates
results: kvm packages-bench clients
	cargo build --release --workspace --bins --lib --bench targets
	cargo bench --workspace --bench targets
	rm -rf $(THAWBOX_HOME)
	$(THAWBOX) bench --duration 225s --report results/sum
	$(THAWBOX) build pandas --with-package python3-pandas --preload pandas
	$(THAWBOX) bench --template pandas --code "$(DATA_FRAME)" --parts starts --duration 45s \
	    --peers process,fork,bubblewrap,runc,gvisor-restore --report results/pandas

conformance: kvm packages-test
	cargo build --release --package thawbox-cli
	scripts/compare_cpython.py --thawbox $(THAWBOX)

# Each of glibc's arenas keeps some MiB that were freed. As CPUs' threads come and go, the callers reach
# more of those arenas, which would look like a leak.
soak: kvm packages-demo
	MALLOC_ARENA_MAX=2 THAWBOX_SOAK_RUNS=100000 THAWBOX_SOAK_RESULTS=$(CURDIR)/results/soak.md \
	    cargo test --release --package thawbox-cli --test soak -- --nocapture

dist: packages-dist
	scripts/dist $(TARGET) $(GLIBC)

check-install: kvm dist
	scripts/check-install $(TARGET)/dist $(GLIBC)
