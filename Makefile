PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint install
demo: install
	$(BIN)/fpray demo

test: install
	$(BIN)/pytest --ignore tests/cluster
	$(MAKE) test-cluster

test-cluster: install
	tests/cluster/sealed $(BIN)/pytest tests/cluster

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
