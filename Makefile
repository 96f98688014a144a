# Needs only Python 3.11+ and make. Everything is installed into .venv and .tools.
PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed
PROTOS := $(wildcard proto/shortlist/v1/*.proto)

.PHONY: demo setup test lint format proto lock

demo: $(INSTALLED)
	$(BIN)/shortlist demo

setup: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

format: $(INSTALLED)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

proto: $(INSTALLED)
	rm -rf service/shortlist/v1
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iproto --python_out=service --mypy_out=quiet:service $(PROTOS)
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iproto --grpc_python_out=service --mypy_grpc_out=quiet:service \
		proto/shortlist/v1/index.proto proto/shortlist/v1/retrieval.proto
	echo '"""Generated from proto/ by `make proto`."""' > service/shortlist/v1/__init__.py

# Pins every dependency. Pass LOCK_FLAGS=--upgrade to move to the newest releases.
lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --all-extras --group dev \
		pyproject.toml -o constraints.txt $(LOCK_FLAGS)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet 'uv>=0.14,<0.15'

$(INSTALLED): pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --constraints constraints.txt --all-extras -r pyproject.toml --group dev --editable .
	touch $@
