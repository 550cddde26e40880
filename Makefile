PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
QUICK = dating config readers python ledger databases leaks cluster commands s3

.PHONY: demo test test-lowest lint bench

demo: $(VENV)/.installed
	$(BIN)/python tests/examples/demo.py

# Many tests wait for a daemon, so there are more workers than a small machine has cores.
test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n 4 --dist worksteal

# A quick share of the tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/pip install -q uv duckdb hypothesis openpyxl pytest pytest-timeout pytest-xdist
	.venv-lowest/bin/uv pip install -q --python .venv-lowest/bin/python --resolution lowest-direct \
		-e '.[postgresql,mysql,s3,dask,web]'
	.venv-lowest/bin/pytest -q -n 2 $(addprefix tests/test_,$(addsuffix .py,$(QUICK)))

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-test
	$(BIN)/python -m tests.bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[test,lint]'
	touch $@
