PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint docs notebooks check-install benchmarks

demo: $(VENV)/with-dev
	$(BIN)/python examples/penguins.py

test: $(VENV)/with-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/with-dev
	$(PYTEST) -m slow

lint: $(VENV)/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/with-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs site

notebooks: $(VENV)/with-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute $(SAVE) notebooks/*.ipynb

check-install:
	bash .ci/check-install $(PYTHON)

benchmarks: $(VENV)/with-benchmarks .venv-cuqipy/ready
	$(BIN)/python benchmarks/run_all.py --cuqipy .venv-cuqipy/bin/python

# The environment, with one of the extras in pyproject.toml.
$(VENV)/with-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# CUQIpy pins an older NumPy, so it has its own environment.
.venv-cuqipy/ready:
	$(PYTHON) -m venv .venv-cuqipy
	.venv-cuqipy/bin/python -m pip install --quiet cuqipy
	touch $@
