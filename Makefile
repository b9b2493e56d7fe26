PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin
INSTALL = $(UV) pip install --quiet --python $(BIN)/python --constraint requirements.lock
COG = $(BIN)/cog --verbosity=1 -I docs
LINT = $(BIN)/ruff check && $(BIN)/ruff format --check && $(BIN)/lint-imports && $(COG) --check docs/reference.md
# Tests already run side by side, and their frames are too small to gain from threads.
PYTEST = POLARS_MAX_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --dist loadgroup
# Trust the same certificates as pip and git, as a network with its own authority needs.
export UV_SYSTEM_CERTS ?= 1
# uv compiles nothing ahead, so with this set every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart check test benchmark reference lock

quickstart: .venv/.quickstart
	$(BIN)/causalsweep run quickstart

check: .venv/.test
	$(LINT)
	$(PYTEST) --numprocesses 2 -m "not slow"

test: .venv/.test
	$(LINT)
	$(BIN)/mypy
	$(PYTEST) --numprocesses 4

benchmark: .venv/.test
	PATH="$(dir $(abspath $(UV))):$$PATH" $(BIN)/python -m benchmarks $(PARTS)

reference: .venv/.test
	$(COG) -r docs/reference.md

lock: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make lock" -o requirements.lock

.venv/.quickstart: pyproject.toml requirements.lock | $(BIN)/python $(UV)
	$(INSTALL) --editable ".[local]"
	@touch $@

.venv/.test: pyproject.toml requirements.lock | $(BIN)/python $(UV)
	$(INSTALL) --editable ".[local,dask,baselines]" --group dev
	@touch $@

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) .venv

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv || \
		{ $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv; }
