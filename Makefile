PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
TORCH_CPU := torch==2.13.0+cpu
KERNELS ?= kernels-example/swiglu
NIX_PROGRAMS := nix nix-daemon nix-hash nix-store build-remote
ON_CUDA = CUDA_HOME=$(or $(CUDA_HOME),$(wildcard $(CURDIR)/.venv-cuda/lib/*/site-packages/nvidia/cu13)) \
	.venv-cuda/bin/python
SUITE := test
PYTEST = $(BIN)/python $(if $(COVERAGE),-m coverage run) -m pytest
IN_PARALLEL := -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: example test test-quick test-extended test-gpu test-matrix coverage lint
.PHONY: docs site bench bench-overheads pins packages

example: .venv/ready
	cd kernels-example/swiglu && $(BIN)/kiln compile --backend cpu
	cd kernels-example/swiglu && $(BIN)/python -m pytest

# WITHOUT names a marker whose tests have run already.
test: .venv/dev-ready .venv-cuda/ready .tools/ready packages
	$(PYTEST) $(IN_PARALLEL) -m "not extended$(if $(WITHOUT), and not $(WITHOUT))" $(PYTEST_ARGS)

test-quick: .venv/dev-ready packages
	$(PYTEST) $(IN_PARALLEL) tests/unit -m quick $(PYTEST_ARGS)

test-extended: .venv/dev-ready .venv-cuda/ready .tools/ready packages
	$(PYTEST) $(IN_PARALLEL) -m extended $(PYTEST_ARGS)

# Reports on a run that fails too. `make coverage SUITE=test-quick` measures only that.
coverage: .venv/dev-ready
	rm -rf .coverage
	$(MAKE) $(SUITE) COVERAGE=1; status=$$?; \
		$(BIN)/coverage combine --quiet && $(BIN)/coverage report && exit $$status

# Installs nothing: PYTHON must have a CUDA Torch, kernels and pytest.
test-gpu:
	PYTHONPATH=$(CURDIR)/builder$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m pytest tests/gpu $(PYTEST_ARGS)

# Builds, audits and tests the examples under every pinned toolchain, in your own Nix store.
test-matrix:
	nix run .#fetch -- --all
	for name in $$(nix eval --raw .#archVariants --apply toString); do \
		echo "$$name" && nix run ".#ciTests.$$name" -- -q || exit; \
	done

lint: .venv/dev-ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

docs: .venv/ready
	$(BIN)/kiln generate-docs > docs/reference/commands.md
	$(BIN)/kiln schema > docs/reference/build.schema.json
	$(BIN)/python -m kernel_kiln.scaffold.nix_template

site: .venv/dev-ready
	$(BIN)/mkdocs build --strict

# Every tool gets the nvcc of NVIDIA's wheels, unless CUDA_HOME names a whole toolkit.
bench: .venv/dev-ready .venv-cuda/ready
	$(BIN)/python benchmarks/rebuilds.py $(KERNELS) --backend cpu $(BENCH_ARGS)
	$(ON_CUDA) benchmarks/rebuilds.py $(KERNELS) --backend cuda $(BENCH_ARGS)
	$(ON_CUDA) benchmarks/watch.py

bench-overheads: .venv/dev-ready .venv-cuda/ready
	$(ON_CUDA) benchmarks/overheads.py

pins: .venv/dev-ready
	$(BIN)/kiln lock

# None of these has a service. Nix and sshd are only unpacked, in .tools.
packages:
	.ci/install-packages ccache sccache git shellcheck clangd clang libomp-dev libclang-rt-dev gdb

# PyPI has no CPU-only Torch, so PyTorch's own index is asked if the configured ones have none.
.venv/ready: pyproject.toml
	.ci/install-packages g++ python3-dev python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) "pip>=25.1" --editable ".[test]"
	$(BIN)/python $(PIP_INSTALL) $(TORCH_CPU) || \
		$(BIN)/python $(PIP_INSTALL) $(TORCH_CPU) --index-url https://download.pytorch.org/whl/cpu
	touch $@

.venv/dev-ready: .venv/ready
	$(BIN)/python $(PIP_INSTALL) --group dev
	$(BIN)/python $(PIP_INSTALL) --group old-loader --no-deps --upgrade --target .venv/old-loader
	$(BIN)/python $(PIP_INSTALL) --group old-libraries --no-deps --upgrade --target .venv/old-libraries
	$(BIN)/python $(PIP_INSTALL) --group trace-reader --no-deps --upgrade --target .venv/trace-reader
	touch $@

# Debian 13's Nix is the one that most tests use. Debian 12's is the oldest that Kiln supports.
.tools/ready: .ci/unpack-packages
	.ci/unpack-packages trixie .tools/current "nix-bin direnv" "$(NIX_PROGRAMS)"
	.ci/unpack-packages bookworm .tools/old "nix-bin busybox-static" "$(NIX_PROGRAMS)"
	.ci/unpack-packages bookworm .tools/ssh "openssh-server" "ssh ssh-keygen sshd"
	touch $@

.venv-cuda/ready: .venv/ready
	$(PYTHON) -m venv .venv-cuda
	$(BIN)/python -m pip --python .venv-cuda/bin/python install --quiet --group cuda --editable ".[test]"
	touch $@
