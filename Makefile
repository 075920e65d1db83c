PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-full test-gpu lint bench

demo: $(READY)
	. $(BIN)/activate && RIGRUN_FAKE_GPUS=2 rigrun run examples/quickstart/.github/workflows/ci.yml

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 8

test-full: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 8 -m "not real_gpu"

test-gpu: $(READY)
	$(BIN)/pytest -m real_gpu

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/pool.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
