PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench

demo: $(VENV)/installed
	$(BIN)/fsl run recipes/quickstart.toml

test: $(VENV)/installed
	$(BIN)/python -m compileall -q core plugins
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	$(BIN)/python -m compileall -q core plugins
	$(BIN)/python benchmarks/bench.py $(ARGS)

docs: $(VENV)/installed
	$(BIN)/python docs/write_components.py
	$(BIN)/python benchmarks/results_page.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
