# Any Python with venv will do: it only fetches uv, which finds or downloads the one in .python-version.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2

# Torch-TensorRT needs the previous torch, and so an environment of its own.
TENSORRT_BIN := .venv-tensorrt/bin
INSTALL_TENSORRT := $(INSTALL) --python $(TENSORRT_BIN)/python -c constraints-tensorrt.txt -e ".[tensorrt,test]"
# The tests run over doubles of these, which take gigabytes.
TENSORRT_LIBRARIES := printf '%s\n' tensorrt tensorrt-cu13 tensorrt-cu13-bindings tensorrt-cu13-libs

.PHONY: install lint test test-slow test-tensorrt test-gpu export-all export-pretrained bench constraints docs

install: .venv/installed

# From outside the checkout, since pyenv would read .python-version too, and may lack that version.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

ENSURE_PYTHON = $(UV) python find --system >/dev/null 2>&1 || $(UV) python install --no-bin >/dev/null 2>&1 || { \
	echo "exportpipe needs Python $$(cat .python-version), which is neither on PATH nor downloadable here; install it and run make again." >&2; \
	exit 1; }

.venv/pyvenv.cfg .venv-tensorrt/pyvenv.cfg: .python-version | $(UV)
	@$(ENSURE_PYTHON)
	$(UV) venv --quiet --clear $(@D)

# The user's own, for pip. It is never cleared.
env: | $(UV)
	@$(ENSURE_PYTHON)
	$(UV) venv --quiet --seed $@

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --python $(BIN)/python -c constraints.txt -e ".[dev]"
	touch $@

.venv-tensorrt/installed: .venv-tensorrt/pyvenv.cfg pyproject.toml constraints-tensorrt.txt
	$(TENSORRT_LIBRARIES) | $(INSTALL_TENSORRT) --excludes -
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An editable install has no bytecode, and the tests start the command some hundred times.
test: install
	$(BIN)/python -m compileall -q exportpipe
	$(PYTEST)

test-slow: install .venv-tensorrt/installed
	$(PYTEST) -m slow
	$(TENSORRT_BIN)/pytest -n 2 -m slow tests/test_tensorrt_doubles.py

# Also what differs in that environment: our patches on the older pair, and configs on omegaconf 2.3.
test-tensorrt: .venv-tensorrt/installed
	$(TENSORRT_BIN)/exportpipe run configs/audio.yaml --out build/tensorrt-environment
	$(TENSORRT_BIN)/pytest -n 2 -m "not slow and not gpu" tests/test_tensorrt*.py tests/test_upstream*.py \
		tests/test_config.py tests/test_released.py tests/test_rewrites.py::test_pool3d \
		tests/test_rewrites.py::test_missing_kernels

test-gpu: .venv-tensorrt/installed
	$(INSTALL_TENSORRT)
	$(TENSORRT_BIN)/pytest -m gpu -rs tests/test_tensorrt_gpu.py

export-all: install
	$(BIN)/exportpipe run configs/*.yaml

export-pretrained: install
	$(BIN)/exportpipe run configs/pretrained

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

# Rewrites the pages that are generated from the schema and the catalog of rewrites.
docs: install
	$(BIN)/python docs/generate.py

# Pins the latest releases that pyproject.toml allows.
PIN := $(UV) pip compile pyproject.toml --quiet --upgrade --no-header --no-annotate --python $(BIN)/python
constraints: .venv/pyvenv.cfg
	$(PIN) --extra dev -o constraints.txt
	$(TENSORRT_LIBRARIES) | $(PIN) --extra tensorrt --extra test --excludes - -o constraints-tensorrt.txt
