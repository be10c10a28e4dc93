# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/pip install --quiet
# The CUDA version of the GPU's driver. A machine without a GPU gets 12, to match the user-mode driver fetched for it.
GPU := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: \([0-9]*\).*/\1/p')
CUDA ?= $(if $(filter-out 12,$(GPU)),13,12)
# The version of cuDNN's wheel. Another takes its place in .venv, where PyTorch finds it too.
CUDNN_RELEASE ?= 9.19.0.56
CUDNN := nvidia-cudnn-cu$(CUDA)==$(CUDNN_RELEASE)
COMPILED := $(subst /,.,$(basename $(shell find cudnn_fe -name '*.pyx')))
WORKERS ?= auto
# Not `python -m pytest`, which would import the unbuilt sources in place of the installed package.
PYTEST := pytest -n $(WORKERS) --maxprocesses 16 --cudnn-release $(CUDNN_RELEASE)

export PATH := $(BIN):$(PATH)
export LD_LIBRARY_PATH := $(if $(LD_LIBRARY_PATH),$(LD_LIBRARY_PATH):)$(CURDIR)/.driver
export CUDNN_FE_TEST_OLD_PEER := $(CURDIR)/.venv/old-peer
export CUDNN_FE_TEST_CLIENTS := $(CURDIR)/.venv/clients
export CUDNN_FE_TEST_NEW_CUDNN := $(CURDIR)/.venv/new-cudnn

.PHONY: demo test test-quick lint bench generate install clean

demo: install
	python examples/resnet18.py $(PHOTO)

test: .venv/test install
	$(PYTEST) $(ARGS)

test-quick: .venv/test install
	$(PYTEST) --quick $(ARGS)

lint: .venv/test install
	ruff check
	ruff format --check
	cython-lint $$(find cudnn_fe -name '*.pyx' -o -name '*.pxd')
	mypy
	cd tools && python -m mypy.stubtest $(COMPILED) --mypy-config-file ../pyproject.toml \
	  --allowlist stubtest-allowlist.txt --ignore-unused-allowlist
	python tools/stubs.py --check
	python tools/faults.py --check

bench: .venv/test install
	python bench/run.py $(ARGS)

generate: .venv/test install
	python tools/stubs.py
	python tools/operations.py
	python tools/faults.py

install: .venv/base
	python tools/fetch_driver.py .driver
	$(PIP) --no-deps $(CUDNN)
	$(PIP) --no-build-isolation --no-deps --force-reinstall --config-settings=build-dir=build/wheel .

.venv/base: requirements/base.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) -r requirements/base.txt $(CUDNN)
	$(PIP) --no-build-isolation --config-settings=build-dir=build/wheel '.[cu$(CUDA)]'
	touch $@

# PyTorch may bring a cuDNN of its own into the same folder, so ours goes in again after it.
.venv/test: .venv/base requirements/test.txt tools/fetch_clients.py
	$(PIP) -r requirements/test.txt
	$(if $(GPU),$(PIP) timm $(if $(filter 12,$(CUDA)),torch==2.10.0))
	test $$($(BIN)/pip list 2>/dev/null | grep -c '^nvidia-cudnn-cu') = 1 || $(PIP) --no-deps --force-reinstall $(CUDNN)
	$(PIP) --no-deps nvidia-cudnn-frontend==1.35.1
	$(PIP) --no-deps --upgrade --target $(CUDNN_FE_TEST_OLD_PEER) nvidia-cudnn-frontend==1.18.0
	$(PIP) --no-deps --upgrade --target $(CUDNN_FE_TEST_NEW_CUDNN) nvidia-cudnn-cu$(CUDA)==9.29.0.40
	python tools/fetch_clients.py $(CUDNN_FE_TEST_CLIENTS)
	touch $@

clean:
	rm -rf .venv .driver build
