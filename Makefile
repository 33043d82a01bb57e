# Each target does its own set-up, in .venv. It needs Python 3.11 or later and a Rust toolchain.
PYTHON ?= python3
BIN := .venv/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(CURDIR)/$(BIN)/python

.PHONY: demo test lint bench bench-all bench-scope coverage wheel check-wheel build

demo: .venv/demo build
	$(BIN)/python examples/demo.py

test: .venv/dev build
	cargo test --locked --quiet
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/dev build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/stubtest mcrs._native
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings

bench: .venv/dev build
	$(BIN)/python -m benchmarks yardstick

bench-all: .venv/dev build
	$(BIN)/python -m benchmarks all
	$(MAKE) bench-scope

# SCOPE-RL pins old packages, so it has an environment of its own.
bench-scope: wheel
	test -d target/scope || $(PYTHON) -m venv target/scope
	target/scope/bin/python -m pip install --quiet 'pip>=25.1'
	target/scope/bin/python -m pip install --quiet --group scope
	target/scope/bin/python -m pip install --quiet --force-reinstall --no-deps dist/*.whl
	target/scope/bin/python -m benchmarks scope_rl

coverage: .venv/dev build
	$(BIN)/python -m benchmarks coverage

wheel: .venv/build
	rm -rf dist
	$(BIN)/maturin build --locked --release --out dist
	$(BIN)/maturin sdist --out dist

check-wheel: wheel
	$(BIN)/python tests/installation.py dist/*.whl dist/*.tar.gz git+file://$(CURDIR)

build: .venv/build
	$(BIN)/maturin develop --locked --release --quiet

.venv/build .venv/demo .venv/dev: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group $(@F)
	touch $@
