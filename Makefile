PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs notebooks

demo: .venv/runtime
	$(BIN)/priorsvm demo

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build --strict

notebooks: .venv/dev
	$(BIN)/python docs/lessons/build.py notebooks

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/runtime
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
