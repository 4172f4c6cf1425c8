PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/ready
	$(BIN)/python examples/digits.py

test: .venv/ready
	$(BIN)/pytest -q -n auto

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev,demo]"
	touch $@

.PHONY: schemas
schemas:
	cd src/headrace/formats/protos && python -m grpc_tools.protoc -I. --descriptor_set_out=../schemas.binpb $$(find * -name '*.proto' | LC_ALL=C sort)
