PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-local test-cluster lint install
demo: install
	$(BIN)/fpray demo

# Side by side, as each spends much of its time waiting for processes to start.
test: install
	$(MAKE) --jobs 2 --keep-going test-local test-cluster

test-local: install
	$(BIN)/pytest --quiet --ignore tests/cluster

test-cluster: install
	tests/cluster/sealed $(BIN)/pytest --quiet tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
