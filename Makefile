PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/package-installed
	$(BIN)/python examples/demo.py

test: .venv/test-tools-installed
	$(BIN)/python -m pytest

lint: .venv/test-tools-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/package-installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

# A step of its own: DeepSpeed's build imports torch, and the demo needs none of this.
.venv/test-tools-installed: .venv/package-installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[deepspeed,quantization,dev]'
	touch $@
