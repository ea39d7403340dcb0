PYTHON ?= python3
BIN := .venv/bin
PYTEST := JAX_PLATFORMS=cpu $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow docs lint gpu

demo: .venv/installed
	$(BIN)/phasejax demo

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

# These run for longer than they compile, so they get optimised code.
test-slow: .venv/installed-dev
	XLA_FLAGS=--xla_backend_optimization_level=1 $(PYTEST) -m slow

docs: .venv/installed-dev
	$(BIN)/mkdocs build

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --editable ".[cuda]" torch
	JAX_PLATFORMS=cuda $(BIN)/pytest -n 3 tests/test_devices.py tests/test_kernels.py tests/test_retrieval.py \
		tests/test_ptychography.py tests/test_systems.py
	$(BIN)/python -m benchmarks.speed --only '1024 of 256²|bfloat16'

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
