PYTHON ?= python3
BIN := .venv/bin
# Their Python bindings alone, which the tests check Foveal's calls against.
TENSORRT_BINDINGS := .tools/tensorrt-10.3.0 .tools/tensorrt-11.4.0.106

.PHONY: test test-slow test-gpu lint setup

# Two single-threaded workers: the tests' networks are too small to gain from threads.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: setup
	$(BIN)/pytest -m slow

test-gpu: setup
	$(BIN)/pytest -m gpu
	compute-sanitizer --error-exitcode 1 $(BIN)/pytest tests/gpu/test_fit_kernel.py tests/gpu/test_selection_kernels.py
	compute-sanitizer --error-exitcode 1 --tool racecheck $(BIN)/pytest tests/gpu/test_selection_kernels.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/installed $(TENSORRT_BINDINGS)
	bash scripts/install-test-tools.sh

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.tools/tensorrt-%: | .venv/installed
	$(BIN)/pip install --quiet --no-deps --target $@ tensorrt-cu12-bindings==$*
