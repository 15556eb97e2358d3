PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs bench

demo: .venv/train.installed
	$(BIN)/embodichain demo --train

test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev.installed
	$(BIN)/python scripts/api_reference.py build/api

bench: .venv/bench.installed
	$(BIN)/embodichain bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
