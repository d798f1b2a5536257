# Each target makes .venv when it needs it, from VENV_PYTHON.
# `make TARGET PYTHON=python3` uses that interpreter as it is, and installs nothing.
VENV_PYTHON = python3
PYTHON = .venv/bin/python

ifeq ($(origin PYTHON),command line)
export PYTHONPATH := $(CURDIR)/client:$(CURDIR)/service$(if $(PYTHONPATH),:$(PYTHONPATH))
else
RUNTIME = .venv/.runtime
TOOLS = .venv/.tools
export PATH := $(CURDIR)/.venv/bin:$(PATH)
endif

.PHONY: help run test lint bench gpu-check proto constraints

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

run: $(RUNTIME) ## start the service; ARGS="--port 9000" passes options
	$(PYTHON) -m lossd_service serve $(ARGS)

test: $(TOOLS) ## run the tests; ARGS goes to pytest
	$(PYTHON) -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(TOOLS) ## check style, types and the direction of imports
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m ruff check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-logo

bench: $(TOOLS) ## measure speed; ARGS names the topics
	$(PYTHON) -m benchmarks $(ARGS)

gpu-check: $(TOOLS) ## test and measure the engine on a CUDA GPU
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit(\
	f"gpu-check needs a CUDA GPU, and torch {torch.__version__} finds none.")'
	$(PYTHON) -m pytest tests/engine/test_parity.py
	$(PYTHON) -m benchmarks gpu

proto: $(TOOLS) ## regenerate the gRPC descriptors from proto/
	$(PYTHON) proto/generate.py

constraints: .venv/bin/pip ## pin the newest versions; needs python3.11, python3.12 and python3.13
	.venv/bin/python .ci/pin.py

.venv/bin/pip:
	@$(VENV_PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit(\
	"lossd needs Python 3.11 or newer, but $(VENV_PYTHON) is %d.%d. " % sys.version_info[:2] +\
	"Name another, as in: make $(MAKECMDGOALS) VENV_PYTHON=python3.12")'
	$(VENV_PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m pip install --constraint constraints.txt --editable .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.runtime
