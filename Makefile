PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint bench

install: $(VENV)/installed

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[baselines,dev]'
	./install_gensim $(BIN)/python
	touch $@

demo: install
	$(BIN)/python -m launch.train --flagfile=demo.flags --workdir=runs/demo
	$(BIN)/python -m launch.audit --flagfile=demo.flags --workdir=runs/demo-audit --folds=2 --max_risk=0.1

test: install
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.against_torch $(BENCH_FLAGS)
