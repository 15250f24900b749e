PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/python examples/demo.py build/demo

test: .venv/test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python .ci/check_layers.py

# make bench SUITE="solvers softmax" runs one suite, or one case of it.
bench: .venv/bench
	$(BIN)/python -m benchmarks $(SUITE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base .venv/test .venv/bench: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e ".$(filter-out [base],[$(@F)])"
	touch $@
