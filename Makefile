# Needs only Python 3.11 or later and make. Everything is installed into .venv on first use.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
TRITON_RELEASES ?= 3.6.0 3.7.1 3.8.0 3.9.0
WITHOUT_TRITON := fp_formats isa layouts native
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test test-all test-triton-range lint benchmark recordings

demo: $(READY)
	$(BIN)/emu run --target gfx942 -m kernels.matmul

test: $(READY)
	$(BIN)/pytest -n auto -m "not slow"

test-all: $(READY)
	$(BIN)/pytest -n auto

# Each release is unpacked beside the environment, and shadows the one inside it.
test-triton-range: $(READY)
	set -e; for release in $(TRITON_RELEASES); do \
		$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/triton-$$release triton==$$release; \
		PYTHONPATH=$(abspath $(VENV))/triton-$$release $(BIN)/pytest -n auto $(WITHOUT_TRITON:%=--ignore tests/%); \
	done

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: $(READY)
	$(BIN)/python -m tools.benchmarks.against_interpreter
	$(BIN)/python -m tools.benchmarks.gemm
	$(BIN)/python -m tools.benchmarks.overheads
	$(BIN)/python -m tools.benchmarks.encode

recordings: $(READY)
	set -e; for target in gfx90a gfx942 gfx950 gfx1100 gfx1201 gfx1250; do \
		$(BIN)/emu record --target $$target -o tests/golden/recordings/$$target -m tests.golden.launch_examples; \
	done

# One pip command, so that a torch build that pins Triton gets the release it wants.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[test,lint]"
	touch $@
