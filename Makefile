# Everything is installed under this folder, in .venv and .tools. Needs Python 3.11 or later.

PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
INSTALL := $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check

.PHONY: help demo test generate bench constraints

help:
	@echo "make demo         run a gateway in front of a small payments service"
	@echo "make test         run every check; PYTEST_ARGS='-k halt' narrows the tests"
	@echo "make generate     write every generated file again"
	@echo "make bench        measure speed and memory; BENCH_ARGS='peers --json' narrows it"
	@echo "make constraints  pin the dependencies again; UPGRADE=1 takes the newest"

demo: .venv/installed
	.venv/bin/effectgate demo

test: .venv/installed-dev
	$(VENV_PYTHON) -m scripts.check $(PYTEST_ARGS)

generate: .venv/installed-dev
	$(VENV_PYTHON) -m scripts.generate

bench: .venv/installed-dev
	@$(VENV_PYTHON) -m benchmarks $(BENCH_ARGS)

# Universal, so that one file serves every supported Python and platform.
constraints: .venv/created
	$(INSTALL) uv
	.venv/bin/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet $(if $(UPGRADE),--upgrade) --output-file constraints.txt

.venv/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("effectgate needs Python 3.11 or later: add PYTHON=/path/to/one to the make command")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: .venv/created pyproject.toml constraints.txt
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/installed
