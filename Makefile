# Needs only Python 3.11 or later and make. Everything is installed into .venv on first use.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/emu run --target gfx942 -m kernels.matmul

test: $(READY)
	$(BIN)/pytest -n auto

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: $(READY)
	$(BIN)/python -m benchmarks.against_interpreter
	$(BIN)/python -m benchmarks.encode

# One pip command, so that a torch build that pins Triton gets the release it wants.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[test,lint]"
	touch $@
