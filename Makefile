# Each target does its own set-up, in .venv. It needs Python 3.14 or later and a Rust toolchain.
PYTHON ?= python3
BIN := .venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

PIP := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-oldest lint bench bench-quick bench-all bench-scope coverage wheel check-wheel build

demo: .venv/demo build
	@$(BIN)/python examples/demo.py

test: .venv/dev build
	cargo test --locked --quiet
	$(BIN)/pytest -q -n 2 --dist worksteal

# The inputs, other libraries and the README, at the lowest versions that pyproject.toml allows.
test-oldest: wheel
	test -d target/oldest || $(PYTHON) -m venv target/oldest
	$(PYTHON) tests/oldest.py > target/oldest/constraints.txt
	target/oldest/bin/python $(PIP) 'pip>=25.1'
	target/oldest/bin/python $(PIP) --constraint target/oldest/constraints.txt --group oldest "$$(echo dist/*.whl)[all]"
	target/oldest/bin/python $(PIP) --force-reinstall --no-deps dist/*.whl
	target/oldest/bin/python -m pytest -q -n 2 tests/inputs tests/interop tests/scans/test_engines.py 'tests/test_docs.py::test_it_runs[README.md]'

lint: .venv/dev build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/stubtest mcrs._native
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings

bench: .venv/dev build
	$(BIN)/python -m benchmarks yardstick

bench-quick: .venv/dev build
	$(BIN)/python -m benchmarks quick

bench-all: .venv/dev build
	$(BIN)/python -m benchmarks all
	$(MAKE) bench-scope

# SCOPE-RL pins old packages, so it has an environment of its own.
bench-scope: wheel
	test -d target/scope || $(PYTHON) -m venv target/scope
	target/scope/bin/python $(PIP) 'pip>=25.1'
	target/scope/bin/python $(PIP) --group scope
	target/scope/bin/python $(PIP) --force-reinstall --no-deps dist/*.whl
	target/scope/bin/python -m benchmarks scope_rl

coverage: .venv/dev .venv/peers build
	$(BIN)/python -m benchmarks trust

wheel: .venv/build
	rm -rf dist
	$(BIN)/maturin build --locked --release --out dist
	$(BIN)/maturin sdist --out dist

# The builds from source reuse the crates that are already compiled.
check-wheel: wheel
	CARGO_TARGET_DIR=$(CURDIR)/target $(BIN)/python tests/installation.py dist/*.whl dist/*.tar.gz git+file://$(CURDIR)

# Not `maturin develop`, which would install the whole dev group.
build: .venv/build
	@echo "Building mcrs"
	@PATH="$(CURDIR)/$(BIN):$$PATH" MATURIN_PEP517_ARGS="--locked" $(BIN)/python $(PIP) --no-build-isolation --editable .

.venv/build .venv/demo .venv/dev .venv/peers: pyproject.toml
	@echo "Installing the $(@F) group in .venv"
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python $(PIP) 'pip>=25.1'
	@$(BIN)/python $(PIP) --group $(@F)
	@touch $@
