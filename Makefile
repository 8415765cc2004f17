PYTHON ?= python3
BIN = .venv/bin
DEMO = .venv-demo
# What a front end with isolation would install: NVIDIA's compiler wheels, where no nvcc fits torch.
NEEDS = from hipext.backend import get_requires_for_build_wheel as needs; print(*needs(), sep='\n')
NATIVE = $(shell git ls-files '*.h' '*.c' '*.cpp' '*.cu' '*.cuh' '*.hip')

.PHONY: demo quick test wide lint format docs bench kernels downstream

# Uses the torch of $(PYTHON) if it has one. Otherwise pip installs one.
demo:
	$(PYTHON) -m venv $(DEMO)
	$(PYTHON) -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
		>"$$($(DEMO)/bin/python -c 'import site; print(site.getsitepackages()[0])')/outer.pth"
	$(DEMO)/bin/python -m pip install --quiet 'torch>=2.10' numpy
	$(DEMO)/bin/python -m pip install --quiet .
	cd example_pkg && ../$(DEMO)/bin/python -c "$(NEEDS)" >../$(DEMO)/compiler.txt
	$(DEMO)/bin/python -m pip install --quiet --requirement $(DEMO)/compiler.txt
	$(DEMO)/bin/python -m pip install --verbose --no-build-isolation --no-deps --config-settings quiet=1 ./example_pkg
	$(DEMO)/bin/python -m swiglu

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group dev --editable .
	touch $@

quick: lint
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 -m 'not slow'

test: .venv/.ready
	$(BIN)/python -m tests.rig
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8

wide: .venv/.ready
	$(BIN)/python -m tests.rig
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --wide

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy
	$(BIN)/mypy --config-file kernels/pyproject.toml kernels/src kernels/flash-attn/src
	$(BIN)/lint-imports --no-cache

format: .venv/.ready
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

docs: .venv/.ready
	sed -i '/^<!-- Generated/q' docs/reference.md
	$(BIN)/python -c 'from hipext._config.schema import reference_tables as t; print("\n" + t(), end="")' >>docs/reference.md
	$(BIN)/python -m benchmarks.plot

bench: .venv/.ready
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m benchmarks

# Compiles the kernel suite for every target of both vendors, and fails on a spill on the AMD targets that it is tuned for.
kernels: .venv/.ready
	KERNELS_ALL_TARGETS=1 $(BIN)/python -m pytest tests/kernels/test_builds.py

# Builds real packages from PyPI for gfx1100, and imports them. ONLY=NAME takes one.
downstream: .venv/.ready
	$(BIN)/python -m tests.downstream $(ONLY)
