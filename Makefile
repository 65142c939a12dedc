# Each command first sets up a virtual environment in .venv.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test test-long lint

demo: .venv/installed
	$(BIN)/cwdnn_Demo

test: .venv/installed
	$(BIN)/pytest

test-long: .venv/installed
	$(BIN)/pytest -m long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile '$(TORCH)'
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
