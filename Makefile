PYTHON ?= python3
BIN := .venv/bin
RELEASE := a77f9cb
PROTOS := $(wildcard proto/einwire/v1/*.proto)

.PHONY: demo test lint bench bench-gpu stubs clean

demo: .venv/.with-server
	$(BIN)/python examples/integral_transform.py

test: .venv/.with-test
	$(BIN)/pytest $(PYTEST_ARGS)

lint: .venv/.with-test .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.with-bench .tools/release
	$(BIN)/python benchmarks/engine.py --chart docs/engine.svg
	$(BIN)/python benchmarks/engine.py --dtype float64 --rounds 2
	$(BIN)/python benchmarks/engine.py --dtype complex64 --rounds 2
	for name in narrow wire scaling sliced estimates resident programs overhead; do $(BIN)/python benchmarks/$$name.py || exit; done

bench-gpu: .venv/.with-cutensor .venv/.with-bench
	$(BIN)/python benchmarks/gpu.py

stubs: .tools/protoc/bin/python
	$< -m grpc_tools.protoc -I proto --python_out=client --pyi_out=client --grpc_python_out=client $(PROTOS)

clean:
	rm -rf .venv .tools dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# The generator's version sets the oldest grpcio and protobuf that can import the stubs. It needs an
# old protobuf itself, so it has its own environment and the tests run on what users get.
.tools/protoc/bin/python:
	$(PYTHON) -m venv .tools/protoc
	.tools/protoc/bin/pip install --quiet grpcio-tools==1.71.0 || { rm -rf .tools/protoc; exit 1; }

# CuPy's ROCm wheel, for tests/test_rocm_wheel.py. It cannot share an environment with the CUDA one.
.tools/rocm: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ cupy-rocm-7-0==14.2.0

# The last release, for the tests that run it against today's client and server.
.tools/release: | $(BIN)/python
	rm -rf $@-source && mkdir -p $@-source
	git archive $(RELEASE) | tar -x -C $@-source
	$(BIN)/pip install --quiet --no-deps --target $@ ./$@-source
	rm -rf $@-source
