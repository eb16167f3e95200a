# Each target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# Each lower bound in pyproject.toml, as a pin.
OLDEST := $(shell sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -o '"[^"]*>=[^"]*"' | sed 's/>=/==/')

.PHONY: demo docs test lint test-benchmarks test-deployed test-oldest test-wheel

demo: .venv/.installed
	$(BIN)/dask coded demo

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --quiet

# Tests of faults mostly wait, so three share two cores well.
test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not toys"

# Each starts clusters of its own, which takes too long for CI.
test-benchmarks: .venv/.installed-dev
	$(BIN)/pytest -n 2 -m toys

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `pytest --deployed tests` runs all of them that way, which takes too long for CI.
test-deployed: .venv/.installed-dev
	$(BIN)/pytest --deployed -m deployed $$(grep -rl --include=*.py mark.deployed tests)

# The lower bounds are a claim, so part of the tests also run on them.
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest -n 2 --dist worksteal -m oldest $$(grep -rl --include=*.py mark.oldest tests)

# An editable install would hide a file that the wheel lacks.
test-wheel: .venv/.installed
	rm -rf build/wheel
	$(BIN)/pip install --quiet --no-compile --no-deps --target build/wheel .
	cd build/wheel && PYTHONPATH=$$PWD $(abspath $(BIN))/dask coded demo --quick

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --no-compile --editable . $(OLDEST) \
		hypothesis pyarrow pytest-timeout pytest-xdist sparse zarr
	touch $@
