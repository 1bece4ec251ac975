PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test lint test-live test-full benchmark benchmark-growth benchmark-preview \
	benchmark-compile sample-data lab-packages
# The targets share one virtual environment, and pip does not lock it.
.NOTPARALLEL:

# The demo has findings, so 1 is its right exit code.
demo: .venv/has-product
	$(BIN)/pdbaudit leaks --demo --tag daemon.conf; test $$? -eq 1

test: .venv/has-test
	$(BIN)/pytest

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict pdbaudit
	$(BIN)/lint-imports --no-cache --no-logo

# On Puppet 7, or: make test-live PUPPET=8
test-live: .venv/has-test lab-packages
	$(BIN)/pytest -m live $(ARGS)

# Every test, on both versions.
test-full: test lint
	$(MAKE) lab-packages PUPPET=8
	tests/live/on-7-and-8 $(ARGS)

# Options go in ARGS, as in: make benchmark ARGS="--nodes 200"
benchmark: .venv/has-bench lab-packages
	$(BIN)/python -m benchmarks.audit_fleet $(ARGS)

# As in: make benchmark-growth ARGS="--axis findings lost --command audit"
benchmark-growth: .venv/has-product
	$(BIN)/python -m benchmarks.growth $(ARGS)

# These two need Puppet, and no server. As in: make benchmark-preview ARGS=26
benchmark-preview benchmark-compile: benchmark-%: .venv/has-product
	$(BIN)/python -m benchmarks.$* $(ARGS)

sample-data: .venv/has-test lab-packages
	$(BIN)/python -m tests.lab build demo

lab-packages: .venv/has-test
	tests/lab/install
ifeq ($(PUPPET),8)
	$(BIN)/python -m tests.lab.unpack
endif

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/has-test .venv/has-lint .venv/has-bench: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@
