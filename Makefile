PYTHON ?= python3
VENV ?= .venv
PROJECT ?= --editable .
BIN := $(VENV)/bin

.PHONY: demo test test-wheel soak lint

demo: $(VENV)/ready
	$(BIN)/python examples/digits.py

test: $(VENV)/ready $(VENV)/libraries
	$(BIN)/pytest -q -n auto

# The same tests on the built wheel, in a new environment with the newest dependencies.
test-wheel:
	rm -rf dist
	$(PYTHON) -m pip wheel -q --no-deps --wheel-dir dist .
	$(MAKE) test VENV=dist/venv PROJECT=$$(echo dist/*.whl)

soak: $(VENV)/ready
	$(BIN)/python tests/soak.py --empty-cache
	$(BIN)/python tests/soak.py

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q $(PROJECT)"[dev,demo]"
	touch $@

# Apart from the environment, since Keras 3 behaves differently beside tf-keras.
$(VENV)/libraries: $(VENV)/ready
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $@ "tf-keras==2.21.*" "tensorflow-probability==0.25.*" \
		attrs certifi charset-normalizer cloudpickle decorator dm-tree gast idna opt_einsum requests setuptools six \
		urllib3 wrapt
	touch $@

.PHONY: stubs
stubs:
	python -m headrace.compat.stubs

.PHONY: schemas
schemas:
	cd src/headrace/formats/protos && python -m grpc_tools.protoc -I. --descriptor_set_out=../schemas.binpb $$(find * -name '*.proto' | LC_ALL=C sort)
