PYTHON ?= python3
BIN := .venv/bin
# Two single-threaded workers: the tests' networks are too small to gain from threads.
PYTEST := -m pytest --numprocesses 2 --dist loadgroup
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-desktop test-jetpack test-slow test-gpu lint setup

demo: .venv/installed
	bash scripts/install-system-packages.sh demo
	$(BIN)/foveal demo

test: lint test-desktop test-jetpack

test-desktop: setup
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

# The runtime's tests again, with each JetPack's Python, NumPy, OpenCV and CUDA bindings, and no torch.
test-jetpack: setup
	$(ONE_THREAD) bash scripts/test-as-jetpack.sh 6 $(PYTEST)
	$(ONE_THREAD) bash scripts/test-as-jetpack.sh 7 $(PYTEST)

test-slow: setup
	$(BIN)/pytest -m slow

test-gpu: .venv/installed
	PATH="$(abspath $(BIN)):$$PATH" bash scripts/check-gpu.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/installed
	bash scripts/install-system-packages.sh test

.venv/installed: pyproject.toml scripts/install-tensorrt-bindings.sh
	bash scripts/install-system-packages.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	bash scripts/install-tensorrt-bindings.sh .venv
	touch $@
