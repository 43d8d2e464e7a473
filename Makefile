PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
DEMO := runs/demo

.PHONY: demo test lint

demo: .venv/all-installed
	$(BIN)/kgprep build --dataset brick
	rm -rf $(DEMO)
	$(BIN)/kgtrain run artifacts/brick --model complex --saca --raa --dim 128 --out $(DEMO)
	$(BIN)/kgtrain predict $(DEMO) --head "Occupancy Count Sensor" --relation hasQuantity -k 1 --explain
	$(BIN)/kgtrain predict $(DEMO) --relation hasQuantity -k 5
	$(BIN)/kgtrain report $(DEMO) --out $(DEMO)/report.html

test: .venv/dev-installed
	$(BIN)/pytest -q --numprocesses 3 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/%-installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) ".[$*]"
	touch $@
