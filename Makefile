PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs notebooks

demo: .venv/runtime
	$(BIN)/priorsvm demo

# A file stays on one worker, where its tests share their fits. tests/conftest.py orders the files.
test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m tests.docs.validate_docstrings

docs: .venv/dev
	$(BIN)/mkdocs build --strict

notebooks: .venv/dev
	$(BIN)/python docs/lessons/build.py notebooks

.venv/dev: EXTRAS := [dev]

# pip would compile the bytecode on one core. Like pip, we pass over files that do not compile.
.venv/runtime .venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -e ".$(EXTRAS)"
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib priorsvm
	touch $@
