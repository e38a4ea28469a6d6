PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2

.PHONY: install lint test test-slow test-gpu export-all export-pretrained bench constraints docs

install: .venv/installed

# torch-tensorrt comes without its dependencies: the tests run it over doubles, and TensorRT takes gigabytes.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[dev]"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps "torch-tensorrt==2.15.*" \
		|| echo "no torch-tensorrt wheel for this platform; its tests will skip"
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

test-gpu: install
	$(BIN)/pytest -m gpu -rs

export-all: install
	$(BIN)/exportpipe run configs/*.yaml

export-pretrained: install
	$(BIN)/exportpipe run configs/pretrained

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

# Rewrites the pages that are generated from the schema and the catalog of rewrites.
docs: install
	$(BIN)/python docs/generate.py

constraints:
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable | grep -v -E '^(pip|uv|torch-tensorrt)==' > constraints.txt
