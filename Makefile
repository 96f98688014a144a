# `demo`, `test` and `lint` need only Python 3.14 and make. docs/development.md says what the others need.
# ONNX Runtime has no build for Python 3.15 yet.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
UV := .tools/uv/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed
PROTOS := $(wildcard proto/shortlist/v1/*.proto)
SERVICE_PROTOS := proto/shortlist/v1/file.proto proto/shortlist/v1/index.proto proto/shortlist/v1/retrieval.proto
PROTOC := PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iproto
RELEASED := b6baa9e
PYTHON_CLIENT := clients/python/shortlist_client

.PHONY: demo setup test lint format proto clients lock test-clients test-fronts test-engines test-package test-tools drill load bench

demo: $(INSTALLED)
	@$(BIN)/shortlist demo

setup: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint proto
	git archive $(RELEASED):proto | $(BIN)/buf breaking proto --against '-#format=tar'

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

proto: $(INSTALLED)
	rm -rf service/shortlist/v1 $(PYTHON_CLIENT)/v1
	$(PROTOC) --python_out=service --mypy_out=quiet:service $(PROTOS)
	$(PROTOC) --grpc_python_out=service --mypy_grpc_out=quiet:service $(SERVICE_PROTOS)
	echo '"""Generated from proto/ by `make proto`."""' > service/shortlist/v1/__init__.py
	mkdir $(PYTHON_CLIENT)/v1
	cp clients/service_config.json $(PYTHON_CLIENT)/v1
	for stub in service/shortlist/v1/*.py*; do \
		sed 's/^from shortlist\.v1 /from shortlist_client.v1 /' $$stub > $(PYTHON_CLIENT)/v1/$${stub##*/}; \
	done

clients: proto
	cd clients/go && GOBIN="$(CURDIR)/.tools/bin" go install tool
	PATH="$(CURDIR)/.tools/bin:$$PATH"; $(PROTOC) --go_out=module=shortlist/client:clients/go \
		--go-grpc_out=module=shortlist/client:clients/go $(PROTOS)
	cp clients/service_config.json clients/go/shortlistv1
	cd clients/go && go vet ./...
	cd clients/java && mvn --batch-mode --quiet package
	cd clients/typescript && npm install --silent --no-audit --no-fund && npm run --silent build

test-clients: clients
	$(BIN)/pytest tests/clients

test-fronts: $(INSTALLED)
	$(BIN)/pytest tests/fronts

test-engines: $(INSTALLED)
	$(BIN)/pytest tests/contract tests/engines --engines

test-package: $(INSTALLED)
	$(BIN)/pytest tests/package

test-tools: $(INSTALLED)
	$(BIN)/pytest tests/tools

# make drill DATA=FOLDER [PHASES="faults faults_http overload bystander collections reindex uploads"]
drill: $(INSTALLED)
	$(BIN)/python -m tests.load.drill $(PHASES)

load: $(INSTALLED)
	$(BIN)/python -m tests.load.run_ghz

# make bench DATA=FOLDER [ROWS="rerank recall"]
bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks.run $(DATA) $(ROWS)

# Pins every dependency. Pass LOCK_FLAGS=--upgrade to move to the newest releases.
lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate --all-extras --group dev \
		pyproject.toml -o constraints.txt $(LOCK_FLAGS)
	$(UV) pip compile --quiet --python-version $(PYTHON_VERSION) --no-header --no-annotate \
		tests/fronts/requirements.in -o tests/fronts/requirements.txt $(LOCK_FLAGS)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet 'uv>=0.14,<0.15'

$(INSTALLED): pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt --all-extras -r pyproject.toml --group dev \
		--editable . --editable clients/python
	touch $@
