PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test soak lint

demo: .venv/ready
	$(BIN)/python examples/digits.py

test: .venv/ready .venv/libraries
	$(BIN)/pytest -q -n auto

soak: .venv/ready
	$(BIN)/python tests/soak.py --empty-cache
	$(BIN)/python tests/soak.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev,demo]"
	touch $@

# Apart from the environment, since Keras 3 behaves differently beside tf-keras.
.venv/libraries: .venv/ready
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
