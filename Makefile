PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-full test-gpu lint bench

# The example is copied so that it is a project of its own, and not a folder of this repository.
demo: $(READY)
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R examples/quickstart "$$copy" && \
	cd "$$copy/quickstart" && \
	PATH="$(CURDIR)/$(BIN):$$PATH" RIGRUN_FAKE_GPUS=2 rigrun run .github/workflows/ci.yml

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
