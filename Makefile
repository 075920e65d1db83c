PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PLUGINS := tests/testing/differential/plugins.txt
SITE := $(BIN)/zensical build --strict --clean
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-full test-chaos test-oneflow test-gpu lint docs bench compiled

demo: .venv/.demo
	. $(BIN)/activate && RIGRUN_FAKE_GPUS=2 rigrun run examples/quickstart/.github/workflows/ci.yml

test: compiled
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup

test-full: compiled
	$(INSTALL) ".[dev,dev-full]"
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup -m "not real_gpu and not oneflow and not alone"
	$(BIN)/pytest -m alone

test-chaos: compiled
	CHAOS_LEASES=100000 $(BIN)/pytest -s -m full tests/gpus/test_chaos.py -k as_many_leases

test-oneflow: $(READY)
	$(BIN)/pytest -m oneflow

test-gpu: $(READY)
	$(BIN)/pytest -m real_gpu

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SITE)

docs: $(READY)
	$(BIN)/python -m tests.support.commands > docs/reference/commands.md
	$(SITE)

bench: compiled
	$(INSTALL) ".[dev,dev-bench]"
	$(BIN)/python benchmarks/workflows.py
	$(BIN)/python benchmarks/pool.py
	$(BIN)/python benchmarks/week.py
	$(BIN)/python benchmarks/sampling.py
	$(BIN)/python benchmarks/launch.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/large_inputs.py
	$(BIN)/python benchmarks/synthetic_suites.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/services.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/detector.py

# As an installed rigrun is. Under PYTHONDONTWRITEBYTECODE, each start would compile it anew.
compiled: $(READY)
	$(BIN)/python -m compileall -q src

# The demo does without the test suite's large downloads.
.venv/.demo: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) . hatchling pytest
	touch $@

# schemathesis and the plugins of the differential tests are kept apart, so that they do not load
# into every pytest session.
$(READY): .venv/.demo $(PLUGINS)
	$(INSTALL) ".[dev]"
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --upgrade \
		--target .venv/apart schemathesis
	rm -rf .venv/plugins
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps \
		--target .venv/plugins/site-packages --requirement $(PLUGINS)
	touch $@
